#include "compiler/driver/arithmetic.h"

#include <algorithm>

#include "compiler/graph/quantized.h"

namespace rlxc {

double rounding_of(DType dtype) {
  return dtype == DType::F16 ? 0x1p-9 : dtype == DType::BF16 ? 0x1p-6 : dtype == DType::F32 ? 0x1p-20 : 0x1p-48;
}

bool is_combining(OpKind op) {
  return op == OpKind::Reduce || op == OpKind::Scan || op == OpKind::Pool || op == OpKind::Scatter;
}

bool rounds(const Graph& graph, const Node& node) {
  using enum OpKind;
  const Role role = info(node.op).role;
  if (!is_float(node.type.dtype) || role == Role::Stored || role == Role::Generated || role == Role::View ||
      role == Role::Effect) {
    return false;
  }
  if (is_combining(node.op)) return node.attributes.combine() == Add || node.attributes.combine() == Mul;
  if (node.op == Cast) {
    const DType from = graph[node.inputs[0]].type.dtype;
    return !is_float(from) || size_of(from) >= size_of(node.type.dtype);
  }
  constexpr OpKind kExact[] = {Neg,     Abs, Floor,  Round,  Min,   Max,      Select,
                               Bitcast, Pad, Concat, Gather, Paged, FromBytes};
  return std::ranges::count(kExact, node.op) == 0 && !node.overwritten() && !node.has_layout<Panels>();
}

Arithmetic::Arithmetic(const Graph& compiled, const Target& target) {
  const auto narrow = [](DType& narrowest, DType dtype) {
    if (is_half(dtype) && rounding_of(dtype) > rounding_of(narrowest)) narrowest = dtype;
  };
  DType results = DType::F32;
  for (const Node& node : compiled.nodes) {
    quantizes = quantizes || node.has_layout<Int8Blocks>();
    uses_winograd = uses_winograd || node.op == OpKind::FromTiles;
    if (rounds(compiled, node)) narrow(results, node.type.dtype);
    const bool may_use_units =
        node.op == OpKind::MatMul || node.op == OpKind::Conv || node.attributes.is<AttentionAttrs>();
    if (may_use_units && !target.is_simt() && compiled[node.inputs[0]].type.dtype == DType::BF16)
      operands = DType::BF16;
    if (!may_use_units || target.matrices.empty() || target.precision == Precision::F32) continue;
    const Node& weights = compiled[node.inputs[1]];
    const bool is_decoded =
        weights.op == OpKind::Unpack && node.op == OpKind::MatMul && !node.attrs<MatMulAttrs>().is_exact;
    narrow(operands, is_decoded ? DType::F16 : weights.type.dtype);
    if (target.precision > Precision::F32)
      narrow(operands, target.precision == Precision::BF16 ? DType::BF16 : DType::F16);
  }
  narrow(results, operands);
  rounding = quantizes || results == DType::BF16 ? Rounding::Byte
             : results == DType::F16             ? Rounding::Half
                                                 : Rounding::Single;
}

}  // namespace rlxc
