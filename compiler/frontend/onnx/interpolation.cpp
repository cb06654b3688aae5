#include "compiler/frontend/onnx/interpolation.h"

namespace rlxc::onnx {

Tensor linear_share(Tensor distance) { return maximum(1 - magnitude(distance), like(distance, 0)); }

Tensor cubic_share(Tensor distance, double sharpness) {
  const Tensor d = minimum(magnitude(distance), like(distance, 2));
  return select(d < 1, (d * (sharpness + 2) - (sharpness + 3)) * d * d + 1, (d - 1) * (d - 2) * (d - 2) * sharpness);
}

Taps taps_around(Tensor position, int count) {
  const Tensor x = insert_axis(clamp(position, INT32_MIN, INT32_MAX), position.rank()), whole = rounded_down(x);
  const int before = (count - 1) / 2;
  const Tensor offsets = iota(*x.graph, {count}, 0) - before, distance = cast(offsets, x.dtype()) - (x - whole);
  return {cast(whole, DType::I64) + offsets, count == 4 ? cubic_share(distance) : linear_share(distance)};
}

Tensor interpolate(Tensor image, Tensor batch, const std::vector<Taps>& taps, OpKind combine) {
  const int samples = batch.rank(), spatial = static_cast<int>(taps.size());
  const Shape ones = Shape::filled(spatial, 1);
  std::vector<Tensor> indices = {reshape(batch, batch.shape().append(ones))};
  Tensor weights = like(image, 1), is_read = constant(*image.graph, DType::Bool, {.integer = 1});
  for (int axis = 0; axis < spatial; ++axis) {
    const auto spread = [&](Tensor x) {
      return reshape(x, x.shape().drop_back(1).append(ones.with(axis, x.shape()[-1])));
    };
    const Tensor index = spread(taps[axis].indices);
    indices.push_back(maximum(minimum(index, number(index, image.shape()[axis + 1] - 1)), like(index, 0)));
    weights = weights * spread(taps[axis].weights);
    if (taps[axis].is_read) is_read = is_read & spread(taps[axis].is_read);
  }
  const Tensor shares =
      or_zero(insert_axis(is_read, is_read.rank()), gather_at(image, indices)) * insert_axis(weights, weights.rank());
  const Tensor y = reduce(shares, combine, count_up(samples, samples + spatial));
  return reshape(y, y.shape().slice(0, samples).append({image.shape()[-1]}));
}

}  // namespace rlxc::onnx
