// Reductions, products, and the composites that are made of them.

#include <cmath>

#include "compiler/graph/build.h"
#include "compiler/graph/derivatives.h"

namespace rlxc {
namespace {

Tensor turned(Tensor matrix) { return move_axis(matrix, matrix.rank() - 1, matrix.rank() - 2); }
Tensor as_rows(Tensor x) { return reshape(x, {x.shape().drop_back(1).elements(), x.shape()[-1]}); }

// The sum of each element and those after it.
Tensor sums_from_back(Tensor x, int64_t axis) {
  const Dim count = x.shape()[axis];
  const auto backwards = [&](Tensor forwards) { return slice(forwards, axis, count - 1, count, -1); };
  return backwards(make(OpKind::Scan, {backwards(x)}, {.axis = axis}));
}

// The weights of an attention, which its kernel never stores.
Tensor attention_weights(Tensor y) {
  const size_t count = y.node().inputs.size();
  const Tensor keys = widen(y.input(kKeys));
  Tensor scores = matmul(widen(y.input(kQueries)), turned(keys)) * y.attributes().real;
  if (count > kMask) scores = scores + widen(y.input(kMask));
  if (count > kLiveKeys) {
    scores = select(iota(*y.graph, {keys.shape()[-2]}, 0) < y.input(kLiveKeys), scores, like(scores, -HUGE_VAL));
  }
  const Tensor weights = make(OpKind::Softmax, {scores});
  return y.attributes().zero_empty_rows ? only_where(equal(weights, weights), weights) : weights;
}

}  // namespace

Tensor derive_reduce(Tensor y, Tensor g, size_t) {
  const OpKind op = y.attributes().combine;
  const Ints& axes = y.attributes().axes;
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
  const OpKind op = y.attributes().combine;
  const int64_t axis = y.attributes().axis;
  if (op == OpKind::Add) return sums_from_back(g, axis);
  if (op != OpKind::Mul) throw no_derivative_for(op);
  // Before the first 0, a factor can be divided out. That 0 is left out instead, and nothing after it matters.
  const Tensor x = widen(y.input(0)), is_zero = cast(equal(x, like(x, 0)), x.dtype());
  const Tensor seen = make(OpKind::Scan, {is_zero}, {.axis = axis}), is_first = equal(seen * is_zero, like(x, 1));
  const Tensor without_first = make(OpKind::Scan, {select(is_first, like(x, 1), x)}, y.attributes());
  return select(is_first, sums_from_back(g * without_first, axis),
                only_where(equal(seen, like(x, 0)), sums_from_back(g * widen(y), axis) / x));
}

Tensor derive_matmul(Tensor y, Tensor g, size_t input) {
  const Tensor right = y.input(1);
  if (input == 0) return matmul(g, turned(right));
  Tensor left = widen(y.input(0));
  if (right.shape().drop_back(2).elements() == 1) {  // One deep product then sums over the batch.
    left = as_rows(left);
    g = as_rows(g);
  }
  // For a matrix that is stored transposed, so is the gradient, and the two transposes cancel.
  const bool is_turned = right.is(OpKind::Transpose) && right.attributes().axes.back() != right.rank() - 1;
  return is_turned ? turned(matmul(turned(g), left)) : matmul(turned(left), g);
}

Tensor derive_softmax(Tensor y, Tensor g, size_t) {
  return widen(y) * (g - reduce(g * widen(y), OpKind::Add, {y.rank() - 1}));
}

Tensor derive_norm(Tensor y, Tensor g, size_t) {
  const Ints last = {y.rank() - 1};
  const auto centred = [&](Tensor x) { return y.is(OpKind::LayerNorm) ? x - mean(x, last) : x; };
  const Tensor x = centred(widen(y.input(0))), scale = like(x, 1) / sqrt(mean(x * x, last) + y.attributes().real);
  return (centred(g) - widen(y) * mean(g * widen(y), last)) * scale;
}

Tensor derive_attention(Tensor y, Tensor g, size_t input) {
  const Tensor weights = attention_weights(y);
  if (input == kValues) return matmul(turned(weights), g);
  const Tensor of_scores = derive_softmax(weights, matmul(g, turned(y.input(kValues))), 0);
  if (input == kMask) return of_scores;
  const double scale = y.attributes().real;
  return (input == kQueries ? matmul(of_scores, y.input(kKeys)) : matmul(turned(of_scores), y.input(kQueries))) * scale;
}

}  // namespace rlxc
