// Reductions, products, and the composites that are made of them.

#include <algorithm>

#include "compiler/graph/build.h"
#include "compiler/graph/composites.h"
#include "compiler/graph/derivatives.h"

namespace rlxc {
namespace {

Tensor transposed(Tensor matrix) { return move_axis(matrix, matrix.rank() - 1, matrix.rank() - 2); }
Tensor as_rows(Tensor x) { return reshape(x, {x.shape().drop_back(1).elements(), x.shape()[-1]}); }

// The sum of each element and those after it.
Tensor sums_from_back(Tensor x, int64_t axis) {
  const Dim count = x.shape()[axis];
  const auto backwards = [&](Tensor forwards) { return slice(forwards, axis, count - 1, count, -1); };
  return backwards(scan(backwards(x), OpKind::Add, axis));
}

// The gradient as a 16-bit number, if it came from one or has no range to lose. Then matrix units can take it.
Tensor narrowed(Tensor g, DType dtype) {
  if (g.is(OpKind::Cast) && g.input(0).dtype() == dtype) return g.input(0);
  return dtype == DType::BF16 ? cast(g, dtype) : g;
}

}  // namespace

Tensor derive_reduce(Tensor y, Tensor g, size_t) {
  const OpKind op = y.attrs<ReduceAttrs>().combine;
  const Ints& axes = y.attrs<ReduceAttrs>().axes;
  const Tensor x = widen(y.input(0));
  if (op == OpKind::Add) return g;
  if (op != OpKind::Mul) {  // The elements that tie share the gradient.
    const Tensor wins = equal(x, widen(y));
    return only_where(wins, g / reduce(cast(wins, g.dtype()), OpKind::Add, axes));
  }
  // The product of the others, without dividing by 0.
  const Tensor is_zero = cast(equal(x, like(x, 0)), x.dtype()), factors = x + is_zero;
  return only_where(equal(reduce(is_zero, OpKind::Add, axes), is_zero), g * reduce(factors, op, axes) / factors);
}

Tensor derive_scan(Tensor y, Tensor g, size_t) {
  const OpKind op = y.attrs<ScanAttrs>().combine;
  const int64_t axis = y.attrs<ScanAttrs>().axis;
  if (op == OpKind::Add) return sums_from_back(g, axis);
  if (op != OpKind::Mul) throw no_derivative_for(op);
  // Before the first 0, a factor can be divided out. That 0 is left out instead, and nothing after it matters.
  const Tensor x = widen(y.input(0)), is_zero = cast(equal(x, like(x, 0)), x.dtype());
  const Tensor seen = scan(is_zero, OpKind::Add, axis), is_first = equal(seen * is_zero, like(x, 1));
  const Tensor without_first = with_inputs(y, {select(is_first, like(x, 1), x)});
  return select(is_first, sums_from_back(g * without_first, axis),
                only_where(equal(seen, like(x, 0)), sums_from_back(g * widen(y), axis) / x));
}

// The transposed transform turns the other way, as a transform does between two swaps of the parts.
Tensor derive_fourier(Tensor y, Tensor g, size_t) {
  const Shape& shape = y.input(0).shape();
  const auto swapped = [](Tensor x) { return slice(x, x.rank() - 2, 1, 2, -1); };
  const Tensor whole = pad(g, like(g, 0), {.shape = shape, .starts = Shape::filled(shape.rank(), 0)});
  return swapped(fourier(swapped(whole), shape[-1]));
}

Tensor derive_matmul(Tensor y, Tensor g, size_t input) {
  if (is_routed(y.node())) {
    throw Error("'{}' is a mixture of experts, for which rlxc has no gradient", y.node().source)
        .fix("use this model for inference only");
  }
  const Tensor b = y.input(1);
  if (input == 0) return matmul(g, transposed(b));
  Tensor a = widen(y.input(0));
  if (b.shape().drop_back(2).elements() == 1) {  // One deep product then sums over the batch.
    a = as_rows(a);
    g = as_rows(g);
  }
  // For a matrix that is stored transposed, so is the gradient, and the two transposes cancel.
  const bool is_transposed = b.is(OpKind::Transpose) && b.attrs<TransposeAttrs>().axes.back() != b.rank() - 1;
  return is_transposed ? transposed(matmul(transposed(g), a)) : matmul(transposed(a), g);
}

Tensor derive_softmax(Tensor y, Tensor g, size_t) {
  return widen(y) * (g - reduce(g * widen(y), OpKind::Add, {y.rank() - 1}));
}

Tensor derive_norm(Tensor y, Tensor g, size_t) {
  const Ints last = {y.rank() - 1};
  const auto centred = [&](Tensor x) { return y.is(OpKind::LayerNorm) ? x - mean(x, last) : x; };
  const Tensor x = centred(widen(y.input(0))),
               scale = like(x, 1) / sqrt(mean(x * x, last) + y.attrs<NormAttrs>().epsilon);
  return (centred(g) - widen(y) * mean(g * widen(y), last)) * scale;
}

// The rules of all inputs but the mask build equal nodes, and so share one.
Tensor derive_attention(Tensor y, Tensor g, size_t input) {
  const auto& attrs = y.attrs<AttentionAttrs>();
  if (attrs.has_kv_start) throw no_derivative_for(OpKind::Update);
  std::vector<Tensor> inputs = y.inputs();
  const Tensor gradient = narrowed(g, y.dtype());
  inputs[kQueries] = cast(inputs[kQueries], gradient.dtype());
  inputs.push_back(gradient);
  inputs.push_back(reduce(widen(gradient) * widen(y), OpKind::Add, {y.rank() - 1}));
  if (input != kMask || !attrs.has_mask) {
    return widen(results_of(make(OpKind::AttentionBackward, inputs, attrs))[input < kMask ? input : kSinksGradient]);
  }
  std::ranges::transform(inputs, inputs.begin(), widen);
  return score_gradient(inputs, attrs);
}

}  // namespace rlxc
