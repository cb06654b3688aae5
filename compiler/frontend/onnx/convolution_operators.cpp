#include <algorithm>

#include "compiler/frontend/onnx/interpolation.h"
#include "compiler/frontend/onnx/window.h"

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

// From [outputs, inputs per group, taps...] to what the graph's conv takes.
Tensor grouped_weights(Tensor filters, int64_t groups) {
  const Shape& shape = filters.shape();
  const Dim taps = shape.drop_front(2).elements(), outputs = shape[0] / groups;
  return reshape(transpose(reshape(filters, {groups, outputs, shape[1], taps}), {0, 3, 2, 1}),
                 {groups, taps * shape[1], outputs});
}

// Splits an axis of taps, dilated and flipped, into [taps, phases].
Tensor split_phases(Tensor filters, int64_t axis, int64_t step, int64_t dilation) {
  const Shape& shape = filters.shape();
  const Shape front = shape.slice(0, axis), back = shape.drop_front(axis + 1);
  const Dim taps = ceil_div((shape[axis] - 1) * dilation + 1, step);
  const Tensor dilated = reshape(pad_axis(insert_axis(filters, axis + 1), axis + 1, 0, dilation),
                                 shape.with(axis, shape[axis] * dilation));
  return reversed(reshape(pad_axis(dilated, axis, 0, taps * step), front.append({taps, step}).append(back)), axis);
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

// With a stride of s, each of s neighbouring results sees its own phase of the filter. So this is a plain convolution
// with an output channel for each phase, whose results are then interleaved. No zeros are put between the pixels.
Results transposed_convolution(Call& c) {
  const Window window = filter_window(c, c[0], c[1].shape());
  const PadAttrs crop = transposed_crop(c, window);
  const Ints& steps = window.attributes.steps;
  const int rank = crop.shape.rank();
  const Dim groups = c.integer("group", 1), inputs = c[1].shape()[0] / groups, outputs = c[1].shape()[1];

  Tensor filters = reshape(c[1], Shape{groups, inputs}.append(c[1].shape().drop_front(1)));
  WindowAttrs plain{.steps = Ints(rank, 1), .dilations = Ints(rank, 1)};
  Ints filter_order = {0, 1, 2}, result_order = {0};
  Shape interleaved;
  for (int axis = 0; axis < rank; ++axis) {
    const int taps = 3 + 2 * axis;
    filters = split_phases(filters, taps, steps[axis], window.attributes.dilations[axis]);
    plain.window.push_back(filters.shape()[taps].offset());
    plain.starts.push_back(crop.starts[axis] / steps[axis] + 1 - plain.window[axis]);
    plain.shape.push_back(ceil_div(crop.starts[axis] % steps[axis] + crop.shape[axis], steps[axis]));
    interleaved.push_back(plain.shape[axis] * steps[axis]);
    filter_order.insert(filter_order.begin() + 1 + axis, taps);
    filter_order.insert(filter_order.end() - 1, taps + 1);
    result_order.insert(result_order.end(), {1 + axis, rank + 2 + axis});
  }
  result_order.insert(result_order.end(), {rank + 1, 2 * rank + 2});
  const Shape phases = Shape::of(steps).append({outputs}), batch = {c[0].shape()[0]};
  const Tensor weights = reshape(transpose(filters, filter_order),
                                 {groups, Shape::of(plain.window).elements() * inputs, phases.elements()});
  Tensor y = conv(channels_last(c[0]), weights, plain);
  y = transpose(reshape(y, batch.append(plain.shape).append({groups}).append(phases)), result_order);
  y = reshape(y, batch.append(interleaved).append({groups * outputs}));
  for (int axis = 0; axis < rank; ++axis) y = slice(y, axis + 1, crop.starts[axis] % steps[axis], crop.shape[axis]);
  return with_bias(c, y, 2);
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

Results columns_to_image(Call& c) {
  c.need(c[0].rank() == 3, "a batch of matrices");
  const Shape image = c.dims(1);
  const Tensor positions = flat_tap_positions(c.graph, read_window(c, image, c.constants(2)).attributes, image);
  const Dim batch = c[0].shape()[0], channels = c[0].shape()[1] / positions.shape()[0];
  const Tensor updates = reshape(widen(c[0]), {batch * channels, positions.shape().elements(), 1});
  const Tensor zeros = broadcast(like(updates, 0), updates.shape().with(1, image.elements()));
  const Tensor sums = scatter(zeros, along(positions, 1, 3), updates);
  return cast(reshape(sums, Shape{batch, channels}.append(image)), c[0].dtype());
}

}  // namespace

Tensor convolve(Call& c, Tensor x, Tensor filters) {
  const Shape& shape = filters.shape();
  const WindowAttrs window = filter_window(c, x, shape).attributes;
  const int64_t groups = c.integer("group", 1);
  if (groups == 1 || shape[0] != groups || shape[1] != 1) {
    const Tensor image = channels_last(x);
    return conv(image, grouped_weights(filters, groups), window);
  }
  const Tensor weights = swap_last(reshape(filters, {groups, shape.drop_front(2).elements()}));
  return depthwise_conv(channels_last(x), weights, window);
}

Operators convolution_operators() {
  return {
      {"Col2Im", columns_to_image},
      {"Conv", [](Call& c) -> Results { return with_bias(c, convolve(c, c[0], c[1]), 2); }},
      {"ConvTranspose", transposed_convolution},
      {"DeformConv", deformable_convolution},
  };
}

}  // namespace rlxc::onnx
