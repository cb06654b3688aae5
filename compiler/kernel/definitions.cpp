#include "compiler/kernel/definitions.h"

namespace rlxc {
namespace {

constexpr int64_t kLargestOffset = 1 << 20;

}  // namespace

void Definitions::add(const Body& body) {
  for (const Op& op : body.ops)
    entries_[op.result] = {&op, op.code == Opcode::Literal ? body.literals[op.operands[0]] : 0};
  for (const Body& child : body.children) add(child);
}

std::optional<int64_t> Definitions::integer(Id id) const {
  const Op& op = (*this)[id];
  if (op.code != Opcode::Literal || !is_integer(op.type.dtype)) return {};
  return Scalar::of(op.type.dtype, static_cast<int64_t>(bits(id))).integer;
}

std::pair<Id, int64_t> Definitions::split_offset(Id index, int step) const {
  const Op& op = (*this)[index];
  const bool is_sum = op.code == Opcode::Add && (op.type.dtype == DType::I32 || op.type.dtype == DType::I64);
  const std::optional<int64_t> offset = integer(is_sum ? op.operands[1] : index);
  if (!offset || *offset % step != 0 || *offset <= -kLargestOffset || *offset >= kLargestOffset) return {index, 0};
  return {is_sum ? op.operands[0] : 0, *offset};
}

}  // namespace rlxc
