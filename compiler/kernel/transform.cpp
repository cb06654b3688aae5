#include "compiler/kernel/transform.h"

namespace rlxc {

void Transform::copy(const Body& body) {
  for (const Op& op : body.ops) copy(body, op);
}

Value Transform::keep(const Body& body, const Op& op) {
  if (op.code == Opcode::Literal) return k.literal(op.type, body.literals[op.operands[0]]);
  if (op.code != Opcode::For) return k.emit(op.code, op.type, new_operands(body, op));
  k.loop(operand(op, 0), operand(op, 1), [&](Value index) {
    define(op.result, index);
    copy(body.children[op.operands[2]]);
  });
  return {};
}

std::vector<uint32_t> Transform::new_operands(const Body& body, const Op& op) {
  std::vector<uint32_t> operands = op.operands;
  const OpcodeInfo& row = info(op.code);
  for (size_t i = 0; i < operands.size(); ++i) {
    const char kind = row.operand_kind(i);
    if (kind == 'V') operands[i] = operand(op, i).id;
    if (kind == 'C') operands[i] = k.child([&] { copy(body.children[op.operands[i]]); });
  }
  return operands;
}

void Transform::define(Id old, Value value) {
  if (old >= values_.size()) values_.resize(2 * size_t{old} + 64);
  values_[old] = value;
}

std::optional<int64_t> Transform::integer(Value value) const {
  const Builder::Definition& definition = k.definition(value.id);
  if (!value || definition.code != Opcode::Literal || is_float(value.type.dtype)) return {};
  return Scalar::of(value.type.dtype, static_cast<int64_t>(definition.bits)).integer;
}

}  // namespace rlxc
