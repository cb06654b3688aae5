// Reductions, and the normalisations that are built on them.

#include <algorithm>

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

// The first or last position of the extreme, where NaN counts as extreme.
template <OpKind Combine>
Results position_of(Call& c) {
  const Tensor x = c[0];
  const int64_t axis = c.axis(c.integer("axis", 0), x.rank());
  const bool last = c.integer("select_last_index", 0) != 0;
  const Tensor is_extreme = equal(x, reduce(x, Combine, {axis})) | is_nan(x);
  const Tensor positions =
      select(is_extreme, iota(c.graph, x.shape(), axis), extent(c.graph, last ? 0 : x.shape()[axis]));
  return drop_reduced(c, reduce(positions, last ? Max : Min, {axis}), {axis});
}

Results cumulative_sum(Call& c) {
  c.need(c[1].shape().elements() == 1, "one axis");
  const int64_t axis = c.axis(c.constants(1)[0], c[0].rank());
  const Shape& shape = c[0].shape();
  const auto oriented = [&](Tensor x) {
    return c.integer("reverse", 0) ? slice(x, axis, shape[axis] - 1, shape[axis], -1) : x;
  };
  const Attributes shift{.shape = shape,
                         .starts = Shape::filled(shape.rank(), 0).with(axis, c.integer("exclusive", 0) ? -1 : 0)};
  return oriented(make(Scan, {make(Pad, {oriented(c[0]), like(c[0], 0)}, shift)}, {.axis = axis}));
}

Ints softmax_axes(Call& c) {
  const int64_t axis = c.axis(c.integer("axis", c.opset < 13 ? 1 : -1), c[0].rank());
  return count_up(axis, c.opset < 13 ? c[0].rank() : axis + 1);
}

Results log_softmax(Call& c) {
  const Ints axes = softmax_axes(c);
  const Tensor shifted = widen(c[0]) - reduce(widen(c[0]), Max, axes);
  // The highest term is 1. It stays out of the sum, where it would swamp the others.
  const Tensor is_highest = cast(equal(shifted, like(shifted, 0)), shifted.dtype());
  const Tensor others = reduce(exp(shifted) - is_highest, Add, axes) + (reduce(is_highest, Add, axes) + -1);
  return cast(shifted - log1p(others), c[0].dtype());
}

template <OpKind Norm>
Results trailing_norm(Call& c) {
  const Ints axes = count_up(c.axis(c.integer("axis", -1), c[0].rank()), c[0].rank());
  const double epsilon = c.real("epsilon", 1e-5F);
  Tensor y = cast(apply_along(Norm, c[0], axes, {.real = epsilon}), c[1].dtype()) * c[1];
  if (c.has(2)) y = y + c[2];
  if (!c.wants(1) && !c.wants(2)) return y;
  const Tensor x = cast(c[0], DType::F32), centre = mean(x, axes);
  return {y, centre, like(x, 1) / sqrt(mean((x - centre) * (x - centre), axes) + epsilon)};
}

// Input `position`, a vector, shaped to broadcast along the channels of `x`.
Tensor per_channel(Call& c, size_t position, Tensor x) {
  c.need(x.rank() >= 2 && c[position].rank() == 1, "a channel axis, and parameters with a value for each channel");
  return reshape(widen(c[position]), Shape::filled(x.rank() - 1, 1).with(0, x.shape()[1]));
}

Results batch_norm(Call& c) {
  c.need(c.integer("training_mode", 0) == 0 && c.integer("spatial", 1) == 1, "training_mode off and spatial on");
  const Tensor x = widen(c[0]);
  const Tensor scale = per_channel(c, 1, x) / sqrt(per_channel(c, 4, x) + c.real("epsilon", 1e-5F));
  return cast((x - per_channel(c, 3, x)) * scale + per_channel(c, 2, x), c[0].dtype());
}

Tensor grouped_norm(Call& c, std::optional<int64_t> groups) {
  const Shape& shape = c[0].shape();
  c.need(shape.rank() >= 2 && groups.value_or(1) > 0, "a channel axis and at least one group");
  const Dim count = groups ? *groups : shape[1];
  const Tensor rows = reshape(widen(c[0]), {shape[0], count, shape.drop_front(1).elements() / count});
  Tensor y = make(LayerNorm, {rows}, {.real = c.real("epsilon", 1e-5F)});
  if (c.opset >= 21) y = reshape(y, shape);  // Before that, the parameters were for each group.
  return cast(reshape(y * per_channel(c, 1, y) + per_channel(c, 2, y), shape), c[0].dtype());
}

Ints spatial_axes(Call& c) { return count_up(2, c[0].rank()); }

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", position_of<Max>},
      {"ArgMin", position_of<Min>},
      {"BatchNormalization", batch_norm},
      {"CumSum", cumulative_sum},
      {"GlobalAveragePool", [](Call& c) -> Results { return mean(c[0], spatial_axes(c)); }},
      {"GlobalMaxPool", [](Call& c) -> Results { return reduce(c[0], Max, spatial_axes(c)); }},
      {"GroupNormalization", [](Call& c) -> Results { return grouped_norm(c, c.integer("num_groups")); }},
      {"InstanceNormalization", [](Call& c) -> Results { return grouped_norm(c, {}); }},
      {"LayerNormalization", trailing_norm<LayerNorm>},
      {"LogSoftmax", log_softmax},
      {"RMSNormalization", trailing_norm<RmsNorm>},
      {"ReduceL1", reduction<sum_of_magnitudes>},
      {"ReduceL2", reduction<length>},
      {"ReduceMax", reduction<plain<Max>>},
      {"ReduceMean", reduction<mean>},
      {"ReduceMin", reduction<plain<Min>>},
      {"ReduceProd", reduction<plain<Mul>>},
      {"ReduceSum", reduction<plain<Add>>},
      {"ReduceSumSquare", reduction<sum_of_squares>},
      {"Softmax", [](Call& c) -> Results { return apply_along(Softmax, c[0], softmax_axes(c)); }},
  };
}

}  // namespace rlxc::onnx
