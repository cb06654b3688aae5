#include "compiler/graph/composites.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/graph/build.h"

namespace rlxc {
namespace {

Tensor sigmoid(Tensor x) { return like(x, 1) / (exp(-x) + 1); }

Tensor softmax(Tensor x) {
  const Tensor weights = exp(x - reduce(x, OpKind::Max, {x.rank() - 1}));
  return weights / reduce(weights, OpKind::Add, {x.rank() - 1});
}

Tensor rms_norm(Tensor x, double epsilon) { return x / sqrt(mean(x * x, {x.rank() - 1}) + epsilon); }

Tensor swap_matrix_axes(Tensor x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

// A count for each sequence, or one for all, as it broadcasts against `x`.
Tensor by_sequence(Tensor counts, Tensor x) {
  return reshape(counts, Shape::filled(x.rank(), 1).with(0, counts.shape().elements()));
}

// Each sequence's rows, from its own start and around.
Tensor unwrapped(Tensor x, Tensor starts) {
  Graph& graph = *x.graph;
  const int axis = x.rank() - 2;
  const Dim rows = x.shape()[axis];
  const Tensor count = extent(graph, rows), start = maximum(minimum(starts, count + -1), like(count, 0));
  if (starts.rank() == 0) return gather(x, make(OpKind::Rem, {iota(graph, {rows}, 0) + start, count}), axis);
  const Tensor by_row = move_axis(x, axis, 1);
  const Shape places = by_row.shape().slice(0, 2);
  const Tensor own = make(OpKind::Rem, {iota(graph, places, 1) + reshape(start, {places[0], 1}), count});
  const Tensor all = reshape(by_row, Shape{places.elements()}.append(by_row.shape().drop_front(2)));
  return move_axis(gather(all, iota(graph, places, 0) * count + own, 0), 1, axis);
}

// Keys or values, from the first on, and with zeros for those that do not exist.
Tensor in_order(Tensor x, const AttentionInputs& inputs) {
  if (inputs.kv_start) x = unwrapped(x, inputs.kv_start);
  if (!inputs.kv_length) return x;
  return select(iota(*x.graph, x.shape().take_back(2), 0) < by_sequence(inputs.kv_length, x), x, like(x, 0));
}

// Each row gets its sink as a last score.
Tensor beside_sinks(Tensor scores, Tensor sinks) {
  const Tensor column = broadcast(sinks, (scores + sinks).shape().with(-1, 1));
  return concat({broadcast(scores, column.shape().with(-1, scores.shape()[-1])), column}, column.rank() - 1);
}

struct SpelledAttention {
  SpelledAttention(std::span<const Tensor> inputs, const AttentionAttrs& attrs) {
    const AttentionInputs given = AttentionInputs::of(inputs, attrs);
    keys = in_order(given.k, given);
    values = in_order(given.v, given);
    const Dim count = keys.shape()[-2];
    Tensor scores = unmasked = soft_capped(matmul(given.q, swap_matrix_axes(keys)) * attrs.scale, attrs.soft_cap);
    if (given.mask) scores = select(like(given.mask, kMasked) < given.mask, scores, like(scores, 0)) + given.mask;
    if (given.kv_length)
      scores =
          select(iota(*keys.graph, {count}, 0) < by_sequence(given.kv_length, scores), scores, like(scores, -HUGE_VAL));
    if (given.sinks) scores = beside_sinks(scores, given.sinks);
    Tensor all = softmax(scores);
    if (attrs.zero_empty_rows) all = select(attrs.keeps_nan ? is_empty_row(scores) : is_nan(all), like(all, 0), all);
    weights = slice(all, all.rank() - 1, 0, count);
    if (given.sinks) sink_weights = slice(all, all.rank() - 1, count, 1);
  }

  Tensor keys, values, unmasked, weights, sink_weights;
};

Tensor attention_gradient(std::span<const Tensor> inputs, const AttentionAttrs& attrs, int64_t result) {
  const SpelledAttention spelled(inputs, attrs);
  if (result == kSinksGradient) return -spelled.sink_weights * inputs[attrs.row_dots_input()];
  if (result == kValues) return matmul(swap_matrix_axes(spelled.weights), inputs[attrs.gradient_input()]);
  Tensor of_dots = score_gradient(inputs, attrs) * attrs.scale;
  if (attrs.soft_cap != 0) {
    const Tensor ratio = spelled.unmasked * (1 / attrs.soft_cap);
    of_dots = of_dots * (like(ratio, 1) - ratio * ratio);
  }
  return result == kQueries ? matmul(of_dots, spelled.keys) : matmul(swap_matrix_axes(of_dots), inputs[kQueries]);
}

std::vector<Tensor> widened_inputs(Tensor x) {
  std::vector<Tensor> inputs = x.inputs();
  std::ranges::transform(inputs, inputs.begin(), widen);
  return inputs;
}

}  // namespace

Tensor decompose(Tensor x) {
  if (x.is(OpKind::Result) && x.input(0).is(OpKind::AttentionBackward)) {
    const Tensor whole = x.input(0);
    const int64_t which = x.attrs<ResultAttrs>().index;
    const Tensor gradient = attention_gradient(widened_inputs(whole), whole.attrs<AttentionAttrs>(), which);
    return broadcast(cast(gradient, x.dtype()), x.shape());
  }
  const auto rule = info(x.node().op).decompose;
  return rule ? cast(rule(widened_inputs(x), x.attributes()), x.dtype()) : Tensor();
}

Tensor decompose_sigmoid(std::span<const Tensor> inputs, const Attributes&) { return sigmoid(inputs[0]); }

Tensor decompose_silu(std::span<const Tensor> inputs, const Attributes&) { return inputs[0] * sigmoid(inputs[0]); }

Tensor decompose_gelu(std::span<const Tensor> inputs, const Attributes&) {
  const Tensor x = inputs[0];
  return x * 0.5 * (make(OpKind::Erf, {x * std::sqrt(0.5)}) + 1);
}

Tensor decompose_gelu_tanh(std::span<const Tensor> inputs, const Attributes&) {
  const Tensor x = inputs[0];
  return x * sigmoid((x + x * x * x * 0.044715) * std::sqrt(8 / std::numbers::pi));
}

Tensor decompose_rope(std::span<const Tensor> inputs, const Attributes&) {
  const Tensor x = inputs[0];
  const int last = x.rank() - 1;
  const Dim half = x.shape()[last] / 2;
  return x * inputs[1] + concat({-slice(x, last, half, half), slice(x, last, 0, half)}, last) * inputs[2];
}

Tensor decompose_softmax(std::span<const Tensor> inputs, const Attributes&) { return softmax(inputs[0]); }

Tensor decompose_layer_norm(std::span<const Tensor> inputs, const Attributes& norm) {
  return rms_norm(inputs[0] - mean(inputs[0], {inputs[0].rank() - 1}), norm.as<NormAttrs>().epsilon);
}

Tensor decompose_rms_norm(std::span<const Tensor> inputs, const Attributes& norm) {
  return rms_norm(inputs[0], norm.as<NormAttrs>().epsilon);
}

Tensor decompose_attention(std::span<const Tensor> inputs, const Attributes& attributes) {
  const SpelledAttention spelled(inputs, attributes.as<AttentionAttrs>());
  return matmul(spelled.weights, spelled.values);
}

Tensor score_gradient(std::span<const Tensor> inputs, const AttentionAttrs& attrs) {
  const SpelledAttention spelled(inputs, attrs);
  const Tensor of_weights = matmul(inputs[attrs.gradient_input()], swap_matrix_axes(spelled.values));
  return spelled.weights * (of_weights - inputs[attrs.row_dots_input()]);
}

}  // namespace rlxc
