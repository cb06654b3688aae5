// The operators that read an image between its pixels: a weighted sum over a few gathered taps.

#include <cmath>

#include "compiler/frontend/onnx/interpolation.h"
#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

Tensor reflected(Tensor index, const Dim& size, bool aligns_corners) {
  const Dim period = aligns_corners ? size * 2 - 2 : size * 2;
  const int shift = aligns_corners ? 0 : -1;  // Otherwise the edge pixel comes twice.
  const Tensor phase = select(index < 0, shift - index, index) % period;
  return minimum(phase, number(phase, period + shift) - phase);
}

Results grid_sample(Call& c) {
  const int spatial = c[0].rank() - 2;
  c.need(spatial > 0 && c[1].rank() == c[0].rank() && c[1].shape()[-1] == spatial,
         "a grid with a coordinate for each spatial axis");
  const std::string_view mode = c.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = c.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligns_corners = c.integer("align_corners", 0) != 0;
  const Tensor image = channels_last(as_real(c[0]));
  std::vector<Taps> taps;
  for (int axis = 0; axis < spatial; ++axis) {
    const Dim size = c[0].shape()[axis + 2];
    const Tensor unit = cast(entry(c[1], spatial + 1, spatial - 1 - axis), image.dtype()) + 1;
    const Tensor position = (aligns_corners ? unit * (size - 1) : unit * size - 1) * 0.5;
    Taps near = taps_around(mode == "nearest" ? rounded(position) : position, mode == "nearest"         ? 1
                                                                              : mode.ends_with("cubic") ? 4
                                                                                                        : 2);
    if (padding == "reflection") near.indices = reflected(near.indices, size, aligns_corners);
    taps.push_back(padding == "zeros" ? near.inside(size) : near);
  }
  const Tensor y = interpolate(image, iota(c.graph, c[1].shape().drop_back(1), 0), taps);
  return channels_first(cast(y, c[0].dtype()));
}

Results affine_grid(Call& c) {
  const Shape size = c.dims(1);
  c.need(size.rank() >= 3 && c[0].rank() == 3, "a batch of matrices, and the extents of an image");
  const Shape image = size.drop_front(2);
  const bool aligns_corners = c.integer("align_corners", 0) != 0;
  const Tensor matrices = widen(c[0]);
  const auto column = [&](int number) {
    return reshape(entry(matrices, 2, number),
                   Shape{size[0]}.append(Shape::filled(image.rank(), 1)).append({image.rank()}));
  };
  Tensor grid = column(image.rank());
  for (int axis = 0; axis < image.rank(); ++axis) {
    const Tensor twice = cast(iota(c.graph, image.append({1}), axis), grid.dtype()) * 2;
    const Tensor unit = aligns_corners ? twice / max(image[axis] - 1, 1) : (twice + 1) / image[axis];
    grid = grid + (unit - 1) * column(image.rank() - 1 - axis);
  }
  return cast(grid, c[0].dtype());
}

Results roi_align(Call& c) {
  c.need(c[0].rank() == 4 && c[1].rank() == 2, "a batch of images, and a matrix of boxes");
  const int64_t samples = c.integer("sampling_ratio", 0);
  c.need(samples > 0, "a sampling_ratio above 0, since otherwise the boxes decide how much work there is");
  const bool is_centred =
      c.opset >= 16 && c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const bool averages = c.choice("mode", {"avg", "max"}) == "avg";
  const Tensor image = channels_last(widen(c[0]));
  const Tensor boxes = widen(c[1]) * c.real("spatial_scale", 1) - (is_centred ? 0.5 : 0);
  const Shape bins = {boxes.shape()[0], c.integer("output_height", 1), c.integer("output_width", 1)};
  std::vector<Taps> taps;
  for (const int axis : {1, 2}) {
    const Dim size = image.shape()[axis];
    const Tensor start = along(entry(boxes, 1, 2 - axis), 0, 4), span = along(entry(boxes, 1, 4 - axis), 0, 4) - start;
    const auto count = [&](int of) { return cast(iota(c.graph, bins.append({samples}), of), start.dtype()); };
    const Tensor bin = (is_centred ? span : maximum(span, like(span, 1))) / bins[axis];
    const Tensor position = start + (count(axis) + (count(3) + 0.5) / samples) * bin;
    const Taps near = taps_around(minimum(maximum(position, like(span, 0)), number(span, size - 1)), 2);
    const Tensor is_outside = insert_axis((position < -1) | (number(span, size) < position), 4);
    const Shape merged = position.shape().with(3, Dim(samples) * 2);
    taps.push_back({reshape(near.indices, merged), reshape(or_zero(~is_outside, near.weights), merged)});
  }
  const Tensor y = interpolate(image, along(c[2], 0, 3), taps, averages ? OpKind::Add : OpKind::Max);
  return channels_first(cast(averages ? y / (Dim(samples) * samples) : y, c[0].dtype()));
}

}  // namespace

Operators resampling_operators() {
  return {
      {"AffineGrid", affine_grid}, {"GridSample", grid_sample}, {"Resize", resize},
      {"RoiAlign", roi_align},     {"Upsample", resize},
  };
}

}  // namespace rlxc::onnx
