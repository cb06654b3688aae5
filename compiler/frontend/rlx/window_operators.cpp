// Convolution and pooling. RLX has channels first and the graph has them last; the transposes cancel later.

#include <algorithm>

#include "compiler/frontend/rlx/operator.h"

namespace rlxc::rlx {
namespace {

Tensor channels_last(Tensor x) { return transpose(x, {0, 2, 3, 1}); }
Tensor channels_first(Tensor x) { return transpose(x, {0, 3, 1, 2}); }

Ints per_axis(const Call& c, std::string_view field, int64_t least) {
  const Ints& values = c.integers(field);
  c.need(values.size() == 2 && std::ranges::min(values) >= least,
         fmt::format("a {} of two values, each at least {}", field, least));
  return values;
}

WindowAttrs read_window(const Call& c) {
  c.need(c[0].rank() == 4, "an NCHW image");
  WindowAttrs window{.steps = per_axis(c, "stride", 1),
                     .window = per_axis(c, "kernel_size", 1),
                     .dilations = c.has("dilation") ? per_axis(c, "dilation", 1) : Ints{1, 1}};
  const Ints padding = per_axis(c, "padding", 0);
  for (const int axis : {0, 1}) {
    const int64_t reach = (window.window[axis] - 1) * window.dilations[axis] + 1;
    window.starts.push_back(-padding[axis]);
    window.shape.push_back((c[0].shape()[axis + 2] + 2 * padding[axis] - reach) / window.steps[axis] + 1);
  }
  return window;
}

// `filters` is [groups, outputs per group, inputs per group, height, width].
Tensor convolve(Tensor image, Tensor filters, const WindowAttrs& window) {
  const Shape& shape = filters.shape();
  const Dim taps = shape[3] * shape[4];
  if (shape[0] != 1 && shape[1] == 1 && shape[2] == 1) {
    return depthwise_conv(image, transpose(reshape(filters, {shape[0], taps}), {1, 0}), window);
  }
  const Tensor weights = reshape(transpose(filters, {0, 3, 4, 2, 1}), {shape[0], taps * shape[2], shape[1]});
  return conv(image, weights, window);
}

Tensor grouped_filters(const Call& c) {
  const Shape& shape = c[1].shape();
  return reshape(c[1], Shape{c.integer("groups")}.append(shape.with(0, shape[0] / c.integer("groups"))));
}

Tensor convolve_operands(const Call& c) {
  const WindowAttrs window = convolution_window(c);
  return convolve(channels_last(c[0]), grouped_filters(c), window);
}

Tensor convolution(const Call& c) { return channels_first(convolve_operands(c)); }

Tensor fused_convolution(const Call& c) {
  c.need_operands(c.integer("has_residual") ? 4 : 3);
  const Tensor sums = convolve_operands(c), y = channels_first(sums + along_axis(c, c[2], sums, 3));
  return activate(c, "activation", c.size() == 4 ? y + c[3] : y);
}

// A convolution with mirrored filters, over the image with stride - 1 zeros after each pixel.
Tensor transposed_convolution(const Call& c) {
  WindowAttrs window = convolution_window(c);
  const Ints strides = std::exchange(window.steps, {1, 1}), extra = per_axis(c, "output_padding", 0);
  Tensor image = channels_last(c[0]), filters = transpose(grouped_filters(c), {0, 2, 1, 3, 4});
  for (const int axis : {0, 1}) {
    const Shape& shape = image.shape();
    const Dim size = shape[axis + 1], padding = 0 - window.starts[axis];
    const Tensor pixels = reshape(image, shape.slice(0, axis + 2).append({1}).append(shape.drop_front(axis + 2)));
    image = reshape(pad_axis(pixels, axis + 2, 0, strides[axis]), shape.with(axis + 1, size * strides[axis]));
    const int64_t taps = window.window[axis], span = (taps - 1) * window.dilations[axis];
    filters = slice(filters, axis + 3, taps - 1, taps, -1);
    window.starts[axis] = padding - span;
    window.shape[axis] = (size - 1) * strides[axis] - padding * 2 + span + extra[axis] + 1;
  }
  return channels_first(convolve(image, filters, window));
}

Tensor pool(const Call& c) {
  const WindowAttrs window = read_window(c);
  const OpKind combine = combiner_of(c.text("kind"));
  if (c.text("kind") != "Mean") return channels_first(pool(channels_last(c[0]), window, combine));
  const Tensor sums = pool(channels_last(widen(c[0])), window);
  return channels_first(cast(sums / extent(c.graph, Shape::of(window.window).elements(), sums.dtype()), c[0].dtype()));
}

}  // namespace

std::vector<Field> convolution_fields(const std::vector<Field>& more) {
  std::vector<Field> fields = {
      {"kernel_size", Wire::U64s}, {"stride", Wire::U64s}, {"padding", Wire::U64s}, {"dilation", Wire::U64s}};
  fields.insert(fields.end(), more.begin(), more.end());
  return fields;
}

WindowAttrs convolution_window(const Call& c) {
  WindowAttrs window = read_window(c);
  const Shape& filters = c[1].shape();
  const int64_t groups = c.integer("groups");
  c.need(filters.rank() == 4 && filters.is_static() && filters.drop_front(2) == Shape::of(window.window),
         "filters of four fixed extents that end in its kernel_size");
  c.need(groups > 0 && filters[0] % groups == 0, "filters that the groups divide");
  return window;
}

Operators window_operators() {
  const Field groups{"groups"}, activation = enum_field("activation", activation_variants(), Presence::Optional);
  const std::vector<Field> transposed = convolution_fields({{"output_padding", Wire::U64s}, groups});
  const std::vector<Field> fused = convolution_fields({groups, activation, {"has_residual", Wire::Bool}});
  const std::vector<Field> pooled = {enum_field("kind", reduction_variants()),
                                     {"kernel_size", Wire::U64s},
                                     {"stride", Wire::U64s},
                                     {"padding", Wire::U64s}};
  return {
      {{88, 99}, "Conv", convolution_fields({groups}), 2, convolution},
      {{90, 101}, "ConvTranspose2d", transposed, 2, transposed_convolution},
      {{93, 104}, "Pool", pooled, 1, pool},
      {{125, 138}, "FusedConvBiasAct", fused, {3, 4}, fused_convolution},
  };
}

}  // namespace rlxc::rlx
