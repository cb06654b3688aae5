// The operators that read an image between its pixels: a weighted sum over a few gathered taps.

#include <cmath>

#include "compiler/frontend/onnx/interpolation.h"
#include "compiler/frontend/onnx/operator.h"
#include "compiler/graph/control.h"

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

// How the boxes are cut along one axis of the image. Both tensors are [boxes, 1, 1, 1].
struct Bins {
  Tensor start, length;
  Dim count, pixels;

  Tensor position(Tensor bin, Tensor sample, Tensor samples) const {
    return start + (bin + (sample + 0.5) / samples) * length;
  }
  Tensor clamped(Tensor at) const { return minimum(maximum(at, like(at, 0)), number(at, pixels - 1)); }
  Tensor is_outside(Tensor at) const { return (at < -1) | (number(at, pixels) < at); }
  Tensor numbers(const Shape& shape, int axis) const { return cast(iota(*start.graph, shape, axis), start.dtype()); }
};

// The taps of `samples` positions in each bin along `axis` of `grid`, which is [boxes, rows, columns].
Taps bin_taps(const Bins& bins, const Shape& grid, int axis, const Dim& samples) {
  const Shape shape = grid.append({samples});
  const Tensor position = bins.position(bins.numbers(shape, axis), bins.numbers(shape, 3), number(bins.start, samples));
  const Taps near = taps_around(bins.clamped(position), 2);
  const Tensor is_inside = broadcast(~insert_axis(bins.is_outside(position), 4), near.weights.shape());
  const Shape merged = position.shape().with(3, samples * 2);
  return Taps{reshape(near.indices, merged), reshape(near.weights, merged)}.only(reshape(is_inside, merged));
}

// The most pixels that the samples of any one bin can touch.
Tensor widest_reach(const Bins& bins) {
  const Tensor reach = cast(2 - rounded_down(-bins.length), DType::I64);
  const Tensor widest = reshape(reduce(reach, OpKind::Max, {0}), {1});
  return maximum(minimum(widest, number(widest, bins.pixels)), like(widest, 1));
}

// For bins that take as many samples as they are long: a tap for each pixel within `reach`, with its share in the mean.
// Samples lie over half a pixel apart, so however many there are, only a few reach any one pixel.
Taps adaptive_taps(const Bins& bins, int axis, const Dim& reach) {
  constexpr int kNearSamples = 6;
  const Shape shape = {bins.start.shape()[0], bins.count, reach, kNearSamples};
  const Tensor bin = bins.numbers(shape, 1), samples = -rounded_down(-bins.length);
  const Tensor pixel = rounded_down(bins.clamped(bins.start + bin * bins.length)) + bins.numbers(shape, 2);
  const Tensor passed = rounded_down(((pixel - 1 - bins.start) / bins.length - bin) * samples - 0.5);
  const Tensor sample = maximum(passed, like(passed, 0)) + bins.numbers(shape, 3);
  const Tensor position = bins.position(bin, sample, samples);
  const Tensor shares = linear_share(bins.clamped(position) - pixel) / samples;
  const auto in_grid = [&](Tensor x) { return insert_axis(entry(x, 3, 0), 3 - axis); };
  const Tensor weights =
      in_grid(reduce(or_zero((sample < samples) & ~bins.is_outside(position), shares), OpKind::Add, {3}));
  return {in_grid(cast(pixel, DType::I64)), weights, weights > 0};
}

Results roi_align(Call& c) {
  c.need(c[0].rank() == 4 && c[1].rank() == 2, "a batch of images, and a matrix of boxes");
  const int64_t samples = c.integer("sampling_ratio", 0);
  const bool is_centred =
      c.opset >= 16 && c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const bool averages = c.choice("mode", {"avg", "max"}) == "avg";
  c.need(samples > 0 || (samples == 0 && averages), "a sampling_ratio above 0, or of 0 with the mode avg");
  const Tensor image = channels_last(widen(c[0]));
  const Tensor boxes = widen(c[1]) * c.real("spatial_scale", 1) - (is_centred ? 0.5 : 0);
  const Shape grid = {boxes.shape()[0], c.integer("output_height", 1), c.integer("output_width", 1)};
  const auto cut = [&](int axis) {
    const Tensor start = along(entry(boxes, 1, 2 - axis), 0, 4), span = along(entry(boxes, 1, 4 - axis), 0, 4) - start;
    return Bins{start, (is_centred ? span : maximum(span, like(span, 1))) / grid[axis], grid[axis],
                image.shape()[axis]};
  };
  const Bins down = cut(1), across = cut(2);
  const Tensor batch = along(c.checked_positions(c[2], image.shape()[0]), 0, 3);
  if (samples == 0) {
    const Shape reach = measure(concat({widest_reach(down), widest_reach(across)}, 0), {1, INT32_MAX});
    const Tensor means =
        interpolate(image, batch, {adaptive_taps(down, 1, reach[0]), adaptive_taps(across, 2, reach[1])});
    return channels_first(cast(means, c[0].dtype()));
  }
  const std::vector<Taps> taps = {bin_taps(down, grid, 1, samples), bin_taps(across, grid, 2, samples)};
  const Tensor y = interpolate(image, batch, taps, averages ? OpKind::Add : OpKind::Max);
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
