#include "compiler/graph/build.h"
#include "compiler/graph/composites.h"
#include "compiler/ops/convolution.h"
#include "compiler/passes/fast_convolution.h"
#include "compiler/passes/follow_layouts.h"
#include "compiler/passes/merge_projections.h"
#include "compiler/passes/narrow_activations.h"
#include "compiler/passes/swap_products.h"
#include "compiler/schedule/simd/simd.h"

namespace rlxc {
namespace {

constexpr int64_t kFewRows = 6;  // One tile holds them.

// A right operand that is an input would be packed in every run, which does not pay if the product reads it only once.
bool is_read_in_place(Tensor product) {
  const Tensor right = product.input(1);
  return right.is(OpKind::Input) && right.rank() == 2 && right.shape()[-1] % kPanelWidth == 0 &&
         proves_at_most(product.shape().drop_back(1).elements(), kFewRows);
}

// An A whose columns lie dense is copied into panels, which is several times quicker than transposing it.
Tensor without_transposing(Tensor x) {
  const int last = x.rank() - 1;
  if (!x.is(OpKind::Transpose) || x.attrs<TransposeAttrs>().axes[last - 1] != last ||
      proves_below(x.shape()[-2], kPanelWidth)) {
    return x;
  }
  return move_axis(in_panels(move_axis(x, last, last - 1)), last, last - 1);
}

// Adds zeros to each of the runs that make up an axis, up to a multiple of `depth`.
Tensor with_whole_words(Tensor x, int axis, const Dim& runs, int64_t depth) {
  const Dim length = x.shape()[axis] / runs, padded = ceil_div(length, depth) * depth;
  if (padded == length) return x;
  const Shape split = x.shape().slice(0, axis).append({runs, length}).append(x.shape().drop_front(axis + 1));
  const Tensor y = pad(reshape(x, split), like(x, 0), {split.with(axis + 1, padded), Shape::filled(split.rank(), 0)});
  return reshape(y, x.shape().with(axis, runs * padded));
}

// No word of channels may reach into the next tap.
Tensor prepare_convolution(Tensor y) {
  ConvAttrs attrs = y.attrs<ConvAttrs>();
  Tensor image = y.input(0), filters = y.input(1);
  const Dim taps = Shape::of(attrs.window.window).elements();
  const int64_t depth = filters.is(OpKind::Pack) ? 1 : panel_depth(filters.dtype());
  // A copy with its border costs a ninth of a 3x3 convolution's reads, and frees the inner loop of all checks.
  image =
      with_border(with_whole_words(image, image.rank() - 1, filters.shape()[0], depth), like(image, 0), attrs.window);
  return make(OpKind::Conv, {image, in_panels(with_whole_words(filters, 1, taps, depth))}, attrs);
}

// Weights that are in panels already serve a lookup too, which a narrower copy would not.
bool should_narrow(Tensor product, Precision precision) {
  const Tensor weights = product.input(1);
  if (product.input(0).dtype() != DType::F32 || precision == Precision::F32 || weights.is(OpKind::Unpack)) return false;
  if (product.is(OpKind::MatMul) && (product.attrs<MatMulAttrs>().is_exact || is_read_in_place(product))) return false;
  return weights.dtype() == DType::BF16 || (precision == Precision::BF16 && !weights.is(OpKind::Pack));
}

// A matmul widens 16-bit weights as it reads them, which rounds nothing and halves the bytes.
Tensor without_widening(Tensor weights) {
  const bool is_widened =
      weights.is(OpKind::Cast) && weights.dtype() == DType::F32 && is_half(weights.input(0).dtype());
  return is_widened && weights.node().is_constant ? weights.input(0) : weights;
}

Graph prepare_for_simd(const Graph& graph, Precision precision) {
  return rewrite(graph, [&](Tensor y) -> Tensor {
    if (y.is(OpKind::Dequantize)) return decompose(y);
    if (y.is(OpKind::Attention) && precision == Precision::BF16) return narrow_attention(y, DType::BF16);
    if (!y.is(OpKind::Conv) && !y.is(OpKind::MatMul)) return {};
    if (should_narrow(y, precision)) y = with_narrow_operands(y, DType::BF16);
    if (y.is(OpKind::Conv)) return prepare_convolution(y);
    Tensor x = without_transposing(y.input(0));
    const bool may_round = precision != Precision::F32 && !y.attrs<MatMulAttrs>().is_exact;
    if (may_round && has_integer_codes(y.input(1).node()) && !x.is(OpKind::Quantize)) x = make(OpKind::Quantize, {x});
    return with_operands(y, x, is_read_in_place(y) ? y.input(1) : in_panels(without_widening(y.input(1))));
  });
}

}  // namespace

std::vector<Pass> simd_passes(Precision precision) {
  return {{"merge-projections", merge_projections},
          {"swap-products", swap_products},
          {"follow-layouts", follow_layouts},
          {"winograd", [=](const Graph& graph) { return use_winograd(graph, precision == Precision::BF16); }},
          {"prepare", [=](const Graph& graph) { return prepare_for_simd(graph, precision); }}};
}

}  // namespace rlxc
