// Convolution and pooling. ONNX has channels first and the graph has them last; the transposes cancel later.

#include <algorithm>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

Tensor channels_last(Tensor x) { return move_axis(x, 1, x.rank() - 1); }
Tensor channels_first(Tensor x) { return move_axis(x, x.rank() - 1, 1); }

struct Window {
  Attributes attributes;
  Shape padded;  // The image's spatial extents with its padding.
};

Window read_window(Call& c, const Ints& sizes) {
  const size_t rank = sizes.size();
  const Ints pads = c.integers("pads", Ints(2 * rank, 0));
  Window window{{.steps = c.integers("strides", Ints(rank, 1)),
                 .window = sizes,
                 .dilations = c.integers("dilations", Ints(rank, 1))},
                {}};
  Attributes& attributes = window.attributes;
  const auto valid = [](const Ints& values, size_t count, int64_t least) {
    return values.size() == count &&
           std::ranges::all_of(values, [&](int64_t value) { return value >= least && value <= INT32_MAX; });
  };
  c.need(rank > 0 && valid(sizes, c[0].rank() - 2, 1) && valid(attributes.steps, rank, 1) &&
             valid(attributes.dilations, rank, 1) && valid(pads, 2 * rank, 0),
         "a positive kernel size, stride and dilation, and two pads, for each spatial axis");
  const std::string_view mode = c.text("auto_pad", "NOTSET");
  c.need(mode.empty() || mode == "NOTSET" || mode == "VALID" || mode == "SAME_UPPER" || mode == "SAME_LOWER",
         "a known auto_pad");
  const bool rounds_up = c.integer("ceil_mode", 0) != 0 && mode != "VALID";

  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim size = c[0].shape()[static_cast<int64_t>(axis) + 2];
    const int64_t step = attributes.steps[axis], reach = (sizes[axis] - 1) * attributes.dilations[axis] + 1;
    Dim before = mode == "VALID" ? 0 : pads[axis], total = mode == "VALID" ? 0 : pads[axis] + pads[axis + rank];
    if (mode.starts_with("SAME")) {
      total = max((ceil_div(size, step) - 1) * step + reach - size, 0);
      before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    }
    const Dim slack = size + total - reach;
    attributes.starts.push_back(0 - before);
    // A window that would start in the end padding is dropped.
    attributes.shape.push_back(rounds_up ? min(ceil_div(slack, step) + 1, ceil_div(size + before, step))
                                         : slack / step + 1);
    window.padded.push_back(size + total);
  }
  return window;
}

Results convolution(Call& c) {
  const Shape& filters = c[1].shape();
  const int64_t groups = c.integer("group", 1);
  c.need(filters.rank() >= 3 && filters.is_static() && groups > 0 && filters[0] % groups == 0,
         "filters of fixed extents that the groups divide");
  const Ints sizes = filters.drop_front(2).evaluate({});
  c.need(c.integers("kernel_shape", sizes) == sizes, "a kernel_shape that matches its filters");
  if (c.has(2) && c[2].shape() != Shape{filters[0]}) {
    throw Error("its bias is {}, but it has {} output channels", c[2].shape(), filters[0])
        .fix("export the model again with a bias of [{}], or none", filters[0]);
  }
  const Attributes window = read_window(c, sizes).attributes;
  const Dim taps = filters.drop_front(2).elements(), inputs = filters[1], outputs = filters[0] / groups;
  const bool is_depthwise = inputs == 1 && outputs == 1 && groups > 1;
  const Tensor weights = is_depthwise ? transpose(reshape(c[1], {groups, taps}), {1, 0})
                                      : reshape(transpose(reshape(c[1], {groups, outputs, inputs, taps}), {0, 3, 2, 1}),
                                                {groups, taps * inputs, outputs});
  const Tensor y = make(is_depthwise ? OpKind::DepthwiseConv : OpKind::Conv, {channels_last(c[0]), weights}, window);
  return channels_first(c.has(2) ? y + c[2] : y);
}

Results max_pool(Call& c) {
  c.need(!c.wants(1), "no Indices output");
  Attributes window = read_window(c, c.integers("kernel_shape")).attributes;
  window.combine = OpKind::Max;
  return channels_first(make(OpKind::Pool, {channels_last(c[0])}, window));
}

// The divisor is the same pool over an image of ones, which covers the padding if that counts.
Results average_pool(Call& c) {
  const auto [window, padded] = read_window(c, c.integers("kernel_shape"));
  const Tensor sums = make(OpKind::Pool, {channels_last(widen(c[0]))}, window);
  const bool counts_padding = c.integer("count_include_pad", 0) != 0;
  const Shape image = counts_padding ? padded : c[0].shape().drop_front(2);
  Tensor counts = extent(c.graph, Shape::of(window.window).elements(), sums.dtype());
  if (image != padded || c.integer("ceil_mode", 0)) {
    Attributes over_ones = window;
    if (counts_padding) over_ones.starts = Shape::filled(padded.rank(), 0);
    counts = make(OpKind::Pool, {broadcast(like(sums, 1), Shape{1}.append(image).append({1}))}, over_ones);
  }
  return channels_first(cast(sums / counts, c[0].dtype()));
}

}  // namespace

Operators window_operators() { return {{"AveragePool", average_pool}, {"Conv", convolution}, {"MaxPool", max_pool}}; }

}  // namespace rlxc::onnx
