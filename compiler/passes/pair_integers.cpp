#include "compiler/passes/pair_integers.h"

#include <cmath>

#include "compiler/graph/build.h"

namespace rlxc {
namespace {

constexpr int kDeepestProof = 8;

// No element is larger in size.
double size_bound(Tensor x, int depth = 0) {
  if (size_of(x.dtype()) == 1) return UINT8_MAX;
  if (const std::optional<double> value = constant_value(x)) return std::abs(*value);
  if (depth == kDeepestProof || !is_signed(x.dtype())) return HUGE_VAL;
  if (x.is(OpKind::Cast) || info(x.node().op).role == Role::View) return size_bound(x.input(0), depth + 1);
  return x.is(OpKind::Sub) ? size_bound(x.input(0), depth + 1) + size_bound(x.input(1), depth + 1) : HUGE_VAL;
}

// Axis `axis` is `runs` runs. In each, the first half is paired with the second, so that vectors stay contiguous.
Tensor pair_along(Tensor x, int axis, const Dim& runs) {
  const Dim length = x.shape()[axis] / runs, half = ceil_div(length, 2);
  const Shape split = x.shape().slice(0, axis).append({runs, length}).append(x.shape().drop_front(axis + 1));
  const Tensor narrow = reshape(cast(x, DType::I16), split), low = slice(narrow, axis + 1, 0, half);
  const PadAttrs rest{.shape = low.shape(), .starts = Shape::filled(split.rank(), 0).with(axis + 1, half)};
  const Tensor high = half * 2 == length ? slice(narrow, axis + 1, half, half) : pad(narrow, like(narrow, 0), rest);
  const Tensor words = cast(high, DType::I32) << 16;
  return reshape(words | (cast(low, DType::I32) & like(words, UINT16_MAX)), x.shape().with(axis, runs * half));
}

}  // namespace

Graph pair_integers(const Graph& graph) {
  return rewrite(graph, [](Tensor y) -> Tensor {
    if ((!y.is(OpKind::MatMul) && !y.is(OpKind::Conv)) || y.dtype() != DType::I32) return {};
    const Tensor x = y.input(0), weights = y.input(1);
    if (y.attributes().is_paired() || size_bound(x) > INT16_MAX || size_bound(weights) > INT16_MAX) return {};
    const bool is_conv = y.is(OpKind::Conv);
    const Dim taps = is_conv ? Shape::of(y.attributes().window().window).elements() : 1;
    const Tensor a = pair_along(x, x.rank() - 1, is_conv ? weights.shape()[0] : 1);
    const Tensor b = pair_along(weights, weights.rank() - 2, taps);
    return is_conv ? conv(a, b, y.attributes().window(), true) : matmul(a, b, {.is_paired = true});
  });
}

}  // namespace rlxc
