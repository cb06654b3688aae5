#include <bit>
#include <unordered_map>

#include "compiler/kernel/stages.h"
#include "compiler/kernel/transform.h"
#include "compiler/kernel/views.h"

namespace rlxc {
namespace {

class SplitAccesses : public Transform {
 public:
  using Transform::Transform;

 private:
  Value visit(const Body& body, const Op& op) override {
    if ((op.code != Opcode::Load && op.code != Opcode::Store) || op.type.lanes == 1) return keep(body, op);
    const AccessOp access(op);
    const Value index = mapped(access.index()), mask = mapped(access.mask());
    const bool is_whole = index.type.lanes == 1 && mask.type.lanes == 1;
    const bool is_aligned = is_whole && low_zeros(index.id) >= std::countr_zero<unsigned>(op.type.lanes);
    if (is_aligned && op.type.lanes * size_of(op.type.dtype) <= kWidestAccess) return keep(body, op);

    std::vector<Value> loaded;
    for (int lane = 0; lane < op.type.lanes; ++lane) {
      const Value at = index.type.lanes == 1 ? index + lane : lane_of(index, lane);
      if (op.code == Opcode::Load) {
        loaded.push_back(buffer(access.buffer()).load(at, 1, lane_of(mask, lane)));
      } else {
        buffer(access.buffer()).store(at, lane_of(mapped(StoreOp(op).value()), lane), 1, lane_of(mask, lane));
      }
    }
    return loaded.empty() ? Value() : vector_of(loaded);
  }

  // How many of an integer's lowest bits are certainly 0.
  int low_zeros(Id id) {
    if (const auto known = low_zeros_.find(id); known != low_zeros_.end()) return known->second;
    const Builder::Definition x = k.definition(id);
    int zeros = 0;
    if (x.code == Opcode::Literal) zeros = std::countr_zero(x.bits);
    if (x.code == Opcode::Add || x.code == Opcode::Sub) zeros = std::min(low_zeros(x.a), low_zeros(x.b));
    if (x.code == Opcode::Mul) zeros = low_zeros(x.a) + low_zeros(x.b);
    if (x.code == Opcode::Cast && is_integer(k.value(x.a).type.dtype)) zeros = low_zeros(x.a);
    if (x.code == Opcode::Shl) zeros = low_zeros(x.a) + static_cast<int>(integer(k.value(x.b)).value_or(0));
    return low_zeros_[id] = std::min(zeros, 8);
  }

  std::unordered_map<Id, int> low_zeros_;
};

}  // namespace

Kernel split_accesses(const Kernel& kernel) { return run_pass<SplitAccesses>(kernel); }

}  // namespace rlxc
