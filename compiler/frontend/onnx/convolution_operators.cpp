#include <algorithm>

#include "compiler/frontend/onnx/interpolation.h"
#include "compiler/frontend/onnx/window.h"
#include "compiler/ops/convolution.h"

namespace rlxc::onnx {
namespace {

Window filter_window(Call& c, Tensor x, const Shape& filters) {
  const int64_t groups = c.integer("group", 1);
  c.need(filters.rank() >= 3 && filters.is_static() && groups > 0 && filters[0] % groups == 0,
         "filters of fixed extents that the groups divide");
  const Ints sizes = filters.drop_front(2).evaluate({});
  c.need(c.integers("kernel_shape", sizes) == sizes, "a kernel_shape that matches its filters");
  return read_window(c, spatial_extents(c, x), sizes);
}

// Takes the channels last, and gives them first.
Tensor with_bias(Call& c, Tensor y, size_t input) {
  if (c.has(input) && c[input].shape() != Shape{y.shape()[-1]}) {
    throw Error("its bias is {}, but it has {} output channels", c[input].shape(), y.shape()[-1])
        .fix("export the model again with a bias of [{}], or none", y.shape()[-1]);
  }
  return channels_first(c.plus(y, input));
}

// The part of the whole transposed convolution that is kept: its starts and its shape.
PadAttrs transposed_crop(Call& c, const Window& window) {
  const auto& [attributes, padded] = window;
  const int rank = padded.rank();
  const Ints extra = c.integers("output_padding", Ints(rank, 0)), wanted = c.integers("output_shape");
  c.need(std::ssize(extra) == rank && (wanted.empty() || std::ssize(wanted) >= rank),
         "an output_padding and an output_shape for each spatial axis");
  const std::string_view mode = c.text("auto_pad", "NOTSET");
  PadAttrs crop;
  for (int axis = 0; axis < rank; ++axis) {
    const Dim size = c[0].shape()[axis + 2], step = attributes.steps[axis];
    const Dim whole = (size - 1) * step + (attributes.window[axis] - 1) * attributes.dilations[axis] + 1 + extra[axis];
    Dim before = 0 - attributes.starts[axis], count = whole - (padded[axis] - size);
    if (!wanted.empty() || mode.starts_with("SAME")) {
      count = wanted.empty() ? size * step : Shape::of(wanted)[axis - rank];
      const Dim cut = max(whole - count, 0);
      before = mode == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    }
    crop.starts.push_back(before);
    crop.shape.push_back(count);
  }
  return crop;
}

Results transposed_convolution(Call& c) {
  const Window window = filter_window(c, c[0], c[1].shape());
  const PadAttrs crop = transposed_crop(c, window);
  return with_bias(c, convolve_transposed(c[0], c[1], c.integer("group", 1), window.attributes, crop), 2);
}

// Each tap is sampled where its offset puts it, and a matmul does the rest.
Results deformable_convolution(Call& c) {
  const WindowAttrs window = filter_window(c, c[0], c[1].shape()).attributes;
  const int64_t groups = c.integer("group", 1), fields = c.integer("offset_group", 1);
  c.need(fields > 0, "a positive offset_group");
  const Shape image = spatial_extents(c, c[0]), grid = Shape::of(window.window).append(window.shape);
  const Dim batch = c[0].shape()[0], taps = Shape::of(window.window).elements(), pixels = window.shape.elements();
  const Shape samples = {batch * fields, taps, pixels};
  const Tensor offsets = reshape(widen(c[2]), {batch * fields, taps, image.rank(), pixels});
  std::vector<Taps> near;
  for (int axis = 0; axis < image.rank(); ++axis) {
    const Tensor regular = reshape(broadcast(tap_positions(c.graph, window, axis), grid), {taps, pixels});
    near.push_back(taps_around(entry(offsets, 2, axis) + cast(regular, offsets.dtype()), 2).inside(image[axis]));
  }
  const Dim width = c[0].shape()[1] / fields, inputs = c[1].shape()[1];
  const Tensor planes = channels_last(reshape(widen(c[0]), Shape{batch * fields, width}.append(image)));
  Tensor columns = interpolate(planes, iota(c.graph, samples, 0), near);
  if (c.has(4)) columns = columns * reshape(widen(c[4]), samples.append({1}));
  columns = reshape(channels_first(columns), {batch, groups, inputs, taps, pixels});
  columns = reshape(transpose(columns, {0, 1, 4, 3, 2}), {batch, groups, pixels, taps * inputs});
  const Tensor y = transpose(matmul(columns, grouped_weights(widen(c[1]), groups)), {0, 2, 1, 3});
  return with_bias(c, cast(reshape(y, Shape{batch}.append(window.shape).append({c[1].shape()[0]})), c[0].dtype()), 3);
}

// With steps of 1, each tap's columns are one shifted image. `columns` is [images, taps, places].
Tensor sum_of_shifts(Tensor columns, const WindowAttrs& window, const Shape& image) {
  const Shape taps = Shape::of(window.window), images = {columns.shape()[0]};
  Tensor sum;
  for (int64_t tap = 0; tap < taps.elements().offset(); ++tap) {
    PadAttrs placed{images.append(image), {0}};
    for (int axis = 0; const Dim& place : taps.unflatten(tap)) {
      placed.starts.push_back(0 - window.starts[axis] - place * window.dilations[axis]);
      ++axis;
    }
    const Tensor shifted = pad(reshape(entry(columns, 1, tap), images.append(window.shape)), like(columns, 0), placed);
    sum = sum ? sum + shifted : shifted;
  }
  return sum;
}

Results columns_to_image(Call& c) {
  constexpr int64_t kMostShifts = 49;
  c.need(c[0].rank() == 3, "a batch of matrices");
  const Shape image = c.dims(1);
  const WindowAttrs window = read_window(c, image, c.constants(2)).attributes;
  const Dim taps = Shape::of(window.window).elements(), batch = c[0].shape()[0], channels = c[0].shape()[1] / taps;
  const Tensor columns = reshape(widen(c[0]), {batch * channels, taps, window.shape.elements()});
  const auto scattered = [&] {
    const Tensor updates = reshape(columns, {batch * channels, taps * window.shape.elements(), 1});
    const Tensor zeros = broadcast(like(updates, 0), updates.shape().with(1, image.elements()));
    return scatter(zeros, along(flat_tap_positions(c.graph, window, image), 1, 3), updates);
  };
  const bool is_dense = Shape::of(window.steps).elements() == 1 && proves_at_most(taps, kMostShifts);
  const Tensor sums = is_dense ? sum_of_shifts(columns, window, image) : scattered();
  return cast(reshape(sums, Shape{batch, channels}.append(image)), c[0].dtype());
}

}  // namespace

Tensor node_convolution(Call& c, Tensor x, Tensor filters) {
  const WindowAttrs window = filter_window(c, x, filters.shape()).attributes;
  return convolve(x, filters, c.integer("group", 1), window);
}

Operators convolution_operators() {
  return {
      {"Col2Im", columns_to_image},
      {"Conv", [](Call& c) -> Results { return with_bias(c, node_convolution(c, c[0], c[1]), 2); }},
      {"ConvTranspose", transposed_convolution},
      {"DeformConv", deformable_convolution},
  };
}

}  // namespace rlxc::onnx
