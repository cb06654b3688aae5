#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

constexpr double kMicrosoftEpsilon = 1e-12F;

template <OpKind Norm>
Results trailing_norm(Call& c) {
  c.ignore({"stash_type"});
  const Ints axes = count_up(c.axis(c.integer("axis", -1), c[0].rank()), c[0].rank());
  const double epsilon = c.real("epsilon", 1e-5F);
  const Tensor y = c.plus(cast(apply_along(Norm, c[0], axes, NormAttrs{epsilon}), c[1].dtype()) * c[1], 2);
  if (Norm == OpKind::RmsNorm || (!c.wants(1) && !c.wants(2))) return y;
  const Tensor x = cast(c[0], DType::F32), centre = mean(x, axes);
  return {y, centre, like(x, 1) / sqrt(mean((x - centre) * (x - centre), axes) + epsilon)};
}

// Input `position`, a vector, shaped to broadcast along the channels of `x`.
Tensor per_channel(Call& c, size_t position, Tensor x) {
  c.need(x.rank() >= 2 && c[position].rank() == 1, "a channel axis, and parameters with a value for each channel");
  return reshape(widen(c[position]), Shape::filled(x.rank() - 1, 1).with(0, x.shape()[1]));
}

Results batch_norm(Call& c) {
  c.ignore({"momentum"});
  c.need(c.integer("training_mode", 0) == 0 && c.integer("spatial", 1) == 1, "training_mode off and spatial on");
  const Tensor x = widen(c[0]);
  const Tensor scale = per_channel(c, 1, x) / sqrt(per_channel(c, 4, x) + c.real("epsilon", 1e-5F));
  return cast((x - per_channel(c, 3, x)) * scale + per_channel(c, 2, x), c[0].dtype());
}

Tensor grouped_norm(Call& c, std::optional<int64_t> groups) {
  c.ignore({"stash_type"});
  const Shape& shape = c[0].shape();
  c.need(shape.rank() >= 2 && groups.value_or(1) > 0, "a channel axis and at least one group");
  const Dim count = groups ? *groups : shape[1];
  const Tensor rows = reshape(widen(c[0]), {shape[0], count, shape.drop_front(1).elements() / count});
  Tensor y = normalize(OpKind::LayerNorm, rows, c.real("epsilon", 1e-5F));
  if (c.opset >= 21) y = reshape(y, shape);  // Before that, the parameters were for each group.
  return cast(reshape(y * per_channel(c, 1, y) + per_channel(c, 2, y), shape), c[0].dtype());
}

Results lp_norm(Call& c) {
  const int64_t axis = c.axis(c.integer("axis", -1), c[0].rank()), order = c.integer("p", 2);
  c.need(order == 1 || order == 2, "p set to 1 or 2");
  const Tensor x = widen(c[0]), sum = reduce(order == 1 ? magnitude(x) : x * x, OpKind::Add, {axis});
  return cast(or_zero(~equals(sum, 0), x / (order == 1 ? sum : sqrt(sum))), c[0].dtype());
}

Results mean_variance_norm(Call& c) {
  const Ints axes = c.axes(SIZE_MAX, c[0].rank()).value_or(Ints{0, 2, 3});
  const Tensor centred = widen(c[0]) - mean(widen(c[0]), axes);
  return cast(centred / (sqrt(mean(centred * centred, axes)) + c.real("epsilon", 1e-9F)), c[0].dtype());
}

// Its sums are a pool over an image whose one spatial axis is the channels.
Results local_response_norm(Call& c) {
  const int64_t size = c.integer("size");
  const Shape& shape = c[0].shape();
  c.need(shape.rank() >= 2 && size > 0, "a channel axis and a positive size");
  const Tensor x = reshape(widen(c[0]), {shape[0], shape[1], shape.drop_front(2).elements()});
  const Tensor sums =
      pool(x * x, {.shape = {shape[1]}, .starts = {(1 - size) / 2}, .steps = {1}, .window = {size}, .dilations = {1}});
  const Tensor divisor = raised(sums / size * c.real("alpha", 1e-4F) + c.real("bias", 1), c.real("beta", 0.75));
  return cast(reshape(x / divisor, shape), c[0].dtype());
}

template <OpKind Norm>
Results skip_norm(Call& c) {
  constexpr bool kHasShift = Norm == OpKind::LayerNorm;
  c.need(!c.wants(1) && !c.wants(2), "no mean or deviation output, which are for training");
  const Tensor sum = c.plus(c[0] + c[1], kHasShift ? 4 : 3);
  const Tensor y = normalize(Norm, sum, c.real("epsilon", kMicrosoftEpsilon)) * c[2];
  return {kHasShift ? c.plus(y, 3) : y, {}, {}, sum};
}

// BERT's first layer. Its second result is the length of each sequence.
Results embedding_norm(Call& c) {
  c.ignore({"mask_index_type"});
  c.need(c[0].rank() == 2, "a matrix of token ids");
  Tensor sum = c.look_up(c[2], c[0]) + c.look_up(c[3], c.has(8) ? c[8] : iota(c.graph, c[0].shape(), 1));
  if (c.has(1)) sum = sum + c.look_up(c[4], c[1]);
  const Tensor flags = c.has(7) ? c[7] : broadcast(like(c[0], 0), c[0].shape());
  return {normalize(OpKind::LayerNorm, sum, c.real("epsilon", kMicrosoftEpsilon)) * c[5] + c[6],
          entry(reduce(flags, OpKind::Add, {1}), 1, 0), sum};
}

}  // namespace

Operators norm_operators() {
  return {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization", [](Call& c) -> Results { return grouped_norm(c, c.integer("num_groups")); }},
      {"InstanceNormalization", [](Call& c) -> Results { return grouped_norm(c, {}); }},
      {"LRN", local_response_norm},
      {"LayerNormalization", trailing_norm<OpKind::LayerNorm>},
      {"LpNormalization", lp_norm},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"RMSNormalization", trailing_norm<OpKind::RmsNorm>},
      {"SimplifiedLayerNormalization", trailing_norm<OpKind::RmsNorm>},
      {"com.microsoft.EmbedLayerNormalization", embedding_norm},
      {"com.microsoft.SkipLayerNormalization", skip_norm<OpKind::LayerNorm>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_norm<OpKind::RmsNorm>},
  };
}

}  // namespace rlxc::onnx
