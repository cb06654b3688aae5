#include "compiler/kernel/definitions.h"

namespace rlxc {
namespace {

constexpr int64_t kLargestOffset = 1 << 20, kLargestFactor = 1 << 26;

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

Definitions::Terms Definitions::terms_of(Id index, const std::unordered_set<Id>& in_loop) const {
  Terms terms;
  add_terms(index, 1, in_loop, terms);
  return terms;
}

void Definitions::add_terms(Id id, int64_t factor, const std::unordered_set<Id>& in_loop, Terms& terms) const {
  const Op& op = (*this)[id];
  const bool scales = op.code == Opcode::Mul || op.code == Opcode::Shl;
  const int64_t by = scales ? integer(op.operands[1]).value_or(0) : 0;
  const int64_t scaled = op.code == Opcode::Shl ? factor << by : factor * by;
  if (const std::optional<int64_t> known = integer(id)) {
    terms.constant += factor * *known;
  } else if (op.code == Opcode::Add && (in_loop.contains(id) || integer(op.operands[1]))) {
    for (const Id addend : op.operands) add_terms(addend, factor, in_loop, terms);
  } else if (in_loop.contains(id) && by > 0 && scaled < kLargestFactor) {
    add_terms(op.operands[0], scaled, in_loop, terms);
  } else {
    (in_loop.contains(id) ? terms.inside : terms.outside)[id] += factor;
  }
}

std::pair<Id, int64_t> Definitions::split_offset(Id index, int step) const {
  const Op& op = (*this)[index];
  const bool is_sum = op.code == Opcode::Add && (op.type.dtype == DType::I32 || op.type.dtype == DType::I64);
  const std::optional<int64_t> offset = integer(is_sum ? op.operands[1] : index);
  if (!offset || *offset % step != 0 || *offset <= -kLargestOffset || *offset >= kLargestOffset) return {index, 0};
  return {is_sum ? op.operands[0] : 0, *offset};
}

}  // namespace rlxc
