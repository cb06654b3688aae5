#include "compiler/frontend/onnx/window.h"

#include <algorithm>

namespace rlxc::onnx {

Window read_window(Call& c, const Shape& image, const Ints& sizes) {
  const size_t rank = sizes.size();
  const Ints pads = c.integers("pads", Ints(2 * rank, 0));
  Window window{{.steps = c.integers("strides", Ints(rank, 1)),
                 .window = sizes,
                 .dilations = c.integers("dilations", Ints(rank, 1))},
                {}};
  WindowAttrs& attributes = window.attributes;
  const auto valid = [](const Ints& values, size_t count, int64_t least) {
    return values.size() == count &&
           std::ranges::all_of(values, [&](int64_t value) { return value >= least && value <= INT32_MAX; });
  };
  c.need(rank > 0 && valid(sizes, image.rank(), 1) && valid(attributes.steps, rank, 1) &&
             valid(attributes.dilations, rank, 1) && valid(pads, 2 * rank, 0),
         "a positive kernel size, stride and dilation, and two pads, for each spatial axis");
  const std::string_view mode = c.text("auto_pad", "NOTSET");
  c.need(mode.empty() || mode == "NOTSET" || mode == "VALID" || mode == "SAME_UPPER" || mode == "SAME_LOWER",
         "a known auto_pad");
  const bool rounds_up = c.integer("ceil_mode", 0) != 0 && mode != "VALID";

  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim& size = image[static_cast<int64_t>(axis)];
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

Tensor tap_positions(Graph& graph, const WindowAttrs& window, int axis) {
  const Shape shape = Shape::of(window.window).append(window.shape);
  return iota(graph, shape, axis) * Dim(window.dilations[axis]) +
         iota(graph, shape, axis + window.shape.rank()) * Dim(window.steps[axis]) + window.starts[axis];
}

Tensor flat_tap_positions(Graph& graph, const WindowAttrs& window, const Shape& image) {
  Tensor flat = extent(graph, 0), is_inside = constant(graph, DType::Bool, {.integer = 1});
  for (int axis = 0; axis < image.rank(); ++axis) {
    const Tensor position = tap_positions(graph, window, axis);
    flat = flat * image[axis] + position;
    is_inside = is_inside & is_within(position, image[axis]);
  }
  return reshape(select(is_inside, flat, like(flat, -1)),
                 {Shape::of(window.window).elements(), window.shape.elements()});
}

Shape spatial_extents(Call& c, Tensor x) {
  c.need(x.rank() >= 3, "a batch of images");
  return x.shape().drop_front(2);
}

}  // namespace rlxc::onnx
