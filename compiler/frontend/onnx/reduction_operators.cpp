// Reductions, running totals, softmax and the losses.

#include <algorithm>
#include <cmath>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

using enum OpKind;

Tensor drop_reduced(Call& c, Tensor x, const Ints& axes) {
  Ints kept = count_up(0, x.rank());
  if (c.integer("keepdims", 1) == 0) {
    std::erase_if(kept, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  }
  return reshape(x, x.shape().pick(kept));
}

template <Tensor (*Reduction)(Tensor, const Ints&)>
Results reduction(Call& c) {
  Ints axes = c.axes(1, c[0].rank()).value_or(Ints());
  if (c.integer("noop_with_empty_axes", 0) == 0 && axes.empty()) axes = count_up(0, c[0].rank());
  std::ranges::sort(axes);
  return drop_reduced(c, Reduction(c[0], axes), axes);
}

template <OpKind Combine>
Tensor plain(Tensor x, const Ints& axes) {
  return reduce(x, Combine, axes);
}

Tensor sum_of_magnitudes(Tensor x, const Ints& axes) { return reduce(make(Abs, {x}), Add, axes); }
Tensor sum_of_squares(Tensor x, const Ints& axes) { return reduce(x * x, Add, axes); }
Tensor length(Tensor x, const Ints& axes) {
  return cast(sqrt(sum_of_squares(is_float(x.dtype()) ? widen(x) : cast(x, DType::F64), axes)), x.dtype());
}

Tensor log_of_sum(Tensor x, const Ints& axes) { return cast(logarithm(reduce(widen(x), Add, axes)), x.dtype()); }

Tensor log_of_summed_exps(Tensor x, const Ints& axes) {
  const Tensor top = reduce(widen(x), Max, axes), shift = or_zero(magnitude(top) < HUGE_VAL, top);
  return cast(log_of_sum(exp(widen(x) - shift), axes) + shift, x.dtype());
}

template <OpKind Combine>
Results cumulative(Call& c) {
  const int64_t axis = c.axis(c.fixed(1), c[0].rank());
  const auto oriented = [&](Tensor x) { return c.integer("reverse", 0) ? reversed(x, axis) : x; };
  const Tensor x =
      pad_axis(oriented(c[0]), axis, c.integer("exclusive", 0) ? -1 : 0, c[0].shape()[axis], Combine == Mul);
  return oriented(scan(x, Combine, axis));
}

Ints softmax_axes(Call& c) {
  const int64_t axis = c.axis(c.integer("axis", c.opset < 13 ? 1 : -1), c[0].rank());
  return count_up(axis, c.opset < 13 ? c[0].rank() : axis + 1);
}

// Each pass over `x` compares it with the highest in a way of its own. What two had in common would be stored.
Tensor log_softmax(Tensor x, const Ints& axes) {
  const Tensor wide = widen(x), highest = reduce(wide, Max, axes), gap = highest - wide;
  // The highest term is 1. It stays out of the sum, where it would swamp the others.
  const Tensor lower = reduce(exp(-gap) - cast(equal(gap, like(gap, 0)), wide.dtype()), Add, axes);
  const Tensor ties = reduce(cast(equal(wide, highest), wide.dtype()), Add, axes) + -1;
  return cast(wide - highest - log1p(lower + ties), x.dtype());
}

Tensor likelihood_loss(Call& c, Tensor log_probabilities) {
  c.need(c[0].rank() >= 2 && c[1].rank() + 1 == c[0].rank(), "an axis of classes, and a label for each sample");
  const Tensor labels = cast(c[1], DType::I64);
  const Tensor is_counted = c.attribute("ignore_index") ? ~equal(labels, number(labels, c.integer("ignore_index")))
                                                        : constant(c.graph, DType::Bool, {.integer = 1});
  const Tensor classes = c.checked_positions(or_zero(is_counted, labels), c[0].shape()[1]);
  const Tensor picked = widen(entry(gather_along(log_probabilities, insert_axis(classes, 1), 1), 1, 0));
  const Tensor shares = c.has(2) ? widen(c.look_up(c[2], classes)) : like(picked, 1);
  const Tensor losses = or_zero(is_counted, -picked * shares);
  const auto total = [&](Tensor x) {
    return reshape(reduce(broadcast(x, losses.shape()), Add, count_up(0, losses.rank())), {});
  };
  const std::string_view form = c.choice("reduction", {"mean", "sum", "none"});
  if (form == "none") return cast(losses, c[0].dtype());
  return cast(form == "sum" ? total(losses) : total(losses) / total(or_zero(is_counted, shares)), c[0].dtype());
}

Results cross_entropy_loss(Call& c) {
  const Tensor log_probabilities = log_softmax(widen(c[0]), {1});
  return {likelihood_loss(c, log_probabilities), cast(log_probabilities, c[0].dtype())};
}

}  // namespace

Operators reduction_operators() {
  return {
      {"CumProd", cumulative<Mul>},
      {"CumSum", cumulative<Add>},
      {"LogSoftmax", [](Call& c) -> Results { return log_softmax(c[0], softmax_axes(c)); }},
      {"NegativeLogLikelihoodLoss", [](Call& c) -> Results { return likelihood_loss(c, c[0]); }},
      {"ReduceL1", reduction<sum_of_magnitudes>},
      {"ReduceL2", reduction<length>},
      {"ReduceLogSum", reduction<log_of_sum>},
      {"ReduceLogSumExp", reduction<log_of_summed_exps>},
      {"ReduceMax", reduction<plain<Max>>},
      {"ReduceMean", reduction<mean>},
      {"ReduceMin", reduction<plain<Min>>},
      {"ReduceProd", reduction<plain<Mul>>},
      {"ReduceSum", reduction<plain<Add>>},
      {"ReduceSumSquare", reduction<sum_of_squares>},
      {"Softmax", [](Call& c) -> Results { return apply_along(Softmax, c[0], softmax_axes(c)); }},
      {"SoftmaxCrossEntropyLoss", cross_entropy_loss},
  };
}

}  // namespace rlxc::onnx
