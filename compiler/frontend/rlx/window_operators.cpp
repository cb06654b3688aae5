// Convolution and pooling. RLX has channels first and the graph has them last; the transposes cancel later.

#include <algorithm>

#include "compiler/frontend/rlx/operator.h"
#include "compiler/ops/convolution.h"

namespace rlxc::rlx {
namespace {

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

Tensor convolve_operands(const Call& c) {
  const WindowAttrs window = convolution_window(c);
  return convolve(c[0], c[1], c.integer("groups"), window);
}

Tensor convolution(const Call& c) { return channels_first(convolve_operands(c)); }

Tensor fused_convolution(const Call& c) {
  c.need_operands(c.integer("has_residual") ? 4 : 3);
  const Tensor sums = convolve_operands(c), y = channels_first(sums + along_axis(c, c[2], sums, 3));
  return activate(c, "activation", c.size() == 4 ? y + c[3] : y);
}

Tensor transposed_convolution(const Call& c) {
  const WindowAttrs window = convolution_window(c);
  const Ints extra = per_axis(c, "output_padding", 0);
  PadAttrs crop;
  for (const int axis : {0, 1}) {
    const Dim padding = 0 - window.starts[axis], reach = (window.window[axis] - 1) * window.dilations[axis] + 1;
    crop.starts.push_back(padding);
    crop.shape.push_back((c[0].shape()[axis + 2] - 1) * window.steps[axis] + reach + extra[axis] - padding * 2);
  }
  return channels_first(convolve_transposed(c[0], c[1], c.integer("groups"), window, crop));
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
