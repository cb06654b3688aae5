#include "runtime/base/collective.h"

namespace rlxc {

TensorType Collective::result() const {
  const auto& [dtype, shape] = operand;
  if (kind > Kind::Broadcast || combine > Combine::Max) throw Error("the collective is unknown").fix("upgrade rlxc");
  if (ranks < 2 || ranks > kMostRanks) throw Error("it is among {} ranks", ranks).fix("use 2 to {}", kMostRanks);
  if (root < 0 || root >= ranks) throw Error("its root is rank {}", root).fix("use 0 to {}", ranks - 1);
  if (reduces() && dtype != DType::F32 && dtype != DType::F64 && dtype != DType::I32 && dtype != DType::I64) {
    throw Error("it cannot combine {}", dtype).fix("cast its input to f32, f64, i32 or i64");
  }
  if (kind == Kind::AllGather) return {dtype, Shape{ranks}.append(shape)};
  if (kind != Kind::ReduceScatter) return operand;
  if (shape.rank() == 0 || shape[0] != ranks) {
    throw Error("it cannot scatter {} to {} ranks", shape, ranks).fix("give it a first axis of {}", ranks);
  }
  return {dtype, shape.drop_front(1)};
}

const std::string& Collective::name() const {
  static const std::string names[] = {"all_reduce", "all_gather", "reduce_scatter", "broadcast_from"};
  return names[static_cast<int>(kind)];
}

}  // namespace rlxc
