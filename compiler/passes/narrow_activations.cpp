#include "compiler/passes/narrow_activations.h"

#include <algorithm>

#include "compiler/graph/build.h"
#include "compiler/graph/patterns.h"

namespace rlxc {
namespace {

using enum OpKind;

// Whether the kernel that makes it could round it too. Anything else would take a launch, to save reading it once.
bool can_narrow(Tensor x) {
  const Node& source = behind_views(x).node();
  const Role role = info(source.op).role;
  return x.dtype() == DType::F32 && role != Role::Stored && role != Role::Effect && source.op != Unpack &&
         source.op != Result && info(source.op).takes_epilogue;
}

Tensor narrowed(Tensor x, DType half) {
  if (info(x.node().op).role == Role::View) return with_inputs(x, {narrowed(x.input(0), half)});
  x.graph->source = x.node().source;
  return x.is(Cast) && x.input(0).dtype() == half ? x.input(0) : cast(x, half);
}

Tensor narrow_product(Tensor y, DType half) {
  const Tensor b = can_narrow(y.input(1)) ? narrowed(y.input(1), half) : y.input(1);
  y.graph->source = y.node().source;
  const Tensor product = with_operands(y, y.input(0), b);
  return b.dtype() == half && can_narrow(y.input(0)) ? with_narrow_operands(product, half) : product;
}

}  // namespace

Tensor with_narrow_operands(Tensor product, DType half) {
  std::vector<Tensor> inputs = product.inputs();
  for (Tensor& operand : std::span(inputs).first(2)) {
    if (operand.dtype() != half) operand = narrowed(operand, half);
  }
  Attributes attributes = product.attributes();
  (product.is(Conv) ? attributes.as<ConvAttrs>().is_wide : attributes.as<MatMulAttrs>().is_wide) = true;
  product.graph->source = product.node().source;
  return make(product.node().op, inputs, attributes);
}

// Its result is a weighted mean of the values, and so fits their type.
Tensor narrow_attention(Tensor y, DType half) {
  std::vector<Tensor> inputs = y.inputs();
  const std::span operands = std::span(inputs).first(kMask);
  if (!std::ranges::all_of(operands, can_narrow)) return {};
  if (y.attrs<AttentionAttrs>().has_mask && y.input(kMask).dtype() != DType::F32) return {};
  for (Tensor& operand : operands) operand = narrowed(operand, half);
  y.graph->source = y.node().source;
  return cast(with_inputs(y, inputs), DType::F32);
}

Graph narrow_activations(const Graph& graph, DType half) {
  return rewrite(graph, [=](Tensor y) -> Tensor {
    if (!y.node().results.empty() || y.dtype() != DType::F32 || y.node().is_constant) return {};
    if (y.is(Attention)) return narrow_attention(y, half);
    return y.is(MatMul) || y.is(Conv) ? narrow_product(y, half) : Tensor();
  });
}

}  // namespace rlxc
