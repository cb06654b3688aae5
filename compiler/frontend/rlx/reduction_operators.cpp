// Reductions, and the normalisations that are built on them.

#include <algorithm>
#include <cmath>

#include "compiler/frontend/rlx/operator.h"
#include "compiler/ops/ranking.h"

namespace rlxc::rlx {
namespace {

using enum OpKind;

struct Reduction {
  std::string_view name;
  OpKind combine;
};

constexpr Reduction kReductions[] = {{"Sum", Add}, {"Mean", Add}, {"Max", Max}, {"Min", Min}, {"Prod", Mul}};

Tensor drop_reduced(const Call& c, Tensor x, const Ints& axes) {
  if (c.integer("keep_dim")) return x;
  Ints kept = count_up(0, x.rank());
  std::erase_if(kept, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  return reshape(x, x.shape().pick(kept));
}

Tensor reduction(const Call& c) {
  Ints axes = c.integers("axes");
  std::ranges::sort(axes);
  const std::string& name = c.text("op");
  return drop_reduced(c, name == "Mean" ? mean(c[0], axes) : reduce(c[0], combiner_of(name), axes), axes);
}

template <OpKind Combine>
Tensor position_of(const Call& c) {
  const int64_t axis = c.axis();
  return drop_reduced(c, cast(find_extreme(c[0], Combine, axis), DType::F32), {axis});
}

// RLX ranks NaN as infinity.
Tensor largest(const Call& c) {
  const int64_t k = c.integer("k"), last = c[0].rank() - 1;
  c.need(last >= 0 && k >= 1 &&
             c.graph.require({k, c[0].shape()[last], false, fmt::format("top-k '{}': k", c.graph.source)}),
         "a positive k that its last axis can supply");
  return cast(top_k(select(is_nan(c[0]), like(c[0], HUGE_VAL), c[0]), k, last, true).indices, DType::F32);
}

Tensor cumulative_sum(const Call& c) {
  const int64_t axis = c.axis();
  return scan(pad_axis(c[0], axis, -c.integer("exclusive"), c[0].shape()[axis]), Add, axis);
}

Tensor softmax(const Call& c) { return apply_along(Softmax, c[0], {c.axis()}); }

// The scale and the bias are a norm's last two operands.
Tensor scale_and_shift(const Call& c, Tensor y, int64_t axis) {
  const Tensor scaled = y * along_axis(c, c[c.size() - 2], y, axis);
  return scaled + along_axis(c, c[c.size() - 1], y, axis);
}

Tensor normalise(const Call& c, OpKind norm, Tensor x, int64_t axis) {
  return scale_and_shift(c, apply_along(norm, x, {axis}, NormAttrs{c.real("eps")}), axis);
}

// Whether a norm's parameter has an entry for each index of the axis alone or, as in ONNX, of all the axes from there
// on. Its shape tells, since its size may fit in more than one way.
bool covers_one_axis(const Call& c, Tensor parameter, int64_t axis) {
  const Shape& shape = c[0].shape();
  const Shape rest = shape.drop_front(axis), &given = parameter.shape();
  if (rest.elements() == shape[axis]) return true;
  if (given.rank() == 1 && given[0] == shape[axis]) {
    c.need(given[0] != shape[-1],
           fmt::format("a scale and a bias of {} or the axis -1, since {} fits both axis {} and the last",
                       Shape::filled(rest.rank(), 1).with(0, shape[axis]), given, axis));
    return true;
  }
  const auto broadcasts_as = [&](const Shape& wanted) {
    const int rank = std::max(given.rank(), wanted.rank());
    return Shape::filled(rank - given.rank(), 1).append(given) == Shape::filled(rank - wanted.rank(), 1).append(wanted);
  };
  if (broadcasts_as(Shape::filled(rest.rank(), 1).with(0, shape[axis]))) return true;
  c.need(broadcasts_as(rest) || broadcasts_as({rest.elements()}),
         fmt::format("a scale and a bias of [{}] or {}, not {}", shape[axis], rest, given));
  return false;
}

template <OpKind Norm>
Tensor norm(const Call& c) {
  const int64_t axis = c.axis();
  const Shape& shape = c[0].shape();
  const bool is_one_axis = covers_one_axis(c, c[1], axis);
  c.need(covers_one_axis(c, c[2], axis) == is_one_axis, "a scale and a bias over the same axes");
  if (is_one_axis) return normalise(c, Norm, c[0], axis);
  const Tensor rows = reshape(c[0], shape.slice(0, axis).append({shape.drop_front(axis).elements()}));
  return reshape(normalise(c, Norm, rows, axis), shape);
}

template <OpKind Norm>
Tensor residual_norm(const Call& c) {
  const bool has_bias = c.integer("has_bias") != 0;
  c.need_operands(has_bias ? 5 : 4);
  c.need(c[0].rank() >= 1, "at least one axis");
  const Tensor sum = has_bias ? c[0] + c[1] + c[2] : c[0] + c[1];
  return normalise(c, Norm, sum, sum.rank() - 1);
}

Tensor channel_norm(const Call& c) {
  c.need(c[0].rank() == 4, "an NCHW image");
  return normalise(c, LayerNorm, c[0], 1);
}

Tensor group_norm(const Call& c) {
  const Shape& shape = c[0].shape();
  const int64_t groups = c.integer("num_groups");
  c.need(shape.rank() >= 2 && groups > 0 && shape[1] % groups == 0, "channels that the groups divide");
  const Tensor rows = reshape(c[0], {shape[0], groups, shape.drop_front(1).elements() / groups});
  return scale_and_shift(c, reshape(normalize(LayerNorm, rows, c.real("eps")), shape), 1);
}

Tensor batch_norm(const Call& c) {
  c.need(c[0].rank() >= 1, "a channel axis");
  const Tensor x = widen(c[0]);
  const auto parameter = [&](Tensor values) { return along_axis(c, widen(values), x, x.rank() - 1); };
  const Tensor gain = parameter(c[1]), bias = parameter(c[2]);
  const Tensor centre = parameter(c.without_gradient(3)), variance = parameter(c.without_gradient(4));
  const Tensor scale = gain / sqrt(variance + c.real("eps"));
  return cast((x - centre) * scale + bias, c[0].dtype());
}

}  // namespace

Variants reduction_variants() { return variants_of(kReductions); }

OpKind combiner_of(std::string_view reduction) { return row_named(kReductions, reduction).combine; }

Operators reduction_operators() {
  const Field axis{"axis", Wire::I32}, eps{"eps", Wire::F32}, keep_dim{"keep_dim", Wire::Bool},
      has_bias{"has_bias", Wire::Bool};
  return {
      {{31, 31}, "LayerNorm", {axis, eps}, 3, norm<LayerNorm>},
      {{32, 32}, "GroupNorm", {{"num_groups"}, eps}, 3, group_norm},
      {{33, 33}, "LayerNorm2d", {eps}, 3, channel_norm},
      {{36, 36}, "RmsNorm", {axis, eps}, 3, norm<RmsNorm>},
      {{37, 37}, "BatchNormInference", {eps}, 5, batch_norm},
      {{53, 55}, "Reduce", {enum_field("op", reduction_variants()), {"axes", Wire::U64s}, keep_dim}, 1, reduction},
      {{72, 82}, "Cumsum", {axis, {"exclusive", Wire::Bool}}, 1, cumulative_sum},
      {{75, 85}, "ArgMax", {{"axis"}, keep_dim}, 1, position_of<Max>},
      {{76, 86}, "ArgMin", {{"axis"}, keep_dim}, 1, position_of<Min>},
      {{77, 87}, "Softmax", {axis}, 1, softmax},
      {{78, 88}, "TopK", {{"k"}}, 1, largest},
      {{126, 139}, "FusedResidualLN", {has_bias, eps}, {4, 5}, residual_norm<LayerNorm>},
      {{127, 140}, "FusedResidualRmsNorm", {has_bias, eps}, {4, 5}, residual_norm<RmsNorm>},
  };
}

}  // namespace rlxc::rlx
