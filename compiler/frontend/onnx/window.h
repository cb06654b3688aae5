#pragma once

// What convolutions and pools share. ONNX has channels first and the graph has them last; the transposes cancel later.

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {

struct Window {
  WindowAttrs attributes;
  Shape padded;  // The image's spatial extents with its padding.
};

// From the node's strides, dilations and padding, for a kernel of `sizes` over the spatial extents `image`.
Window read_window(Call& c, const Shape& image, const Ints& sizes);

// Where the window's taps lie along one spatial axis, shaped to broadcast against [taps..., results...].
Tensor tap_positions(Graph& graph, const WindowAttrs& window, int axis);

// The same as [taps, results] for the flattened image, with -1 for what lies outside it.
Tensor flat_tap_positions(Graph& graph, const WindowAttrs& window, const Shape& image);

Shape spatial_extents(Call& c, Tensor x);

// The node's convolution of `x`, without its bias. The result has its channels last.
Tensor node_convolution(Call& c, Tensor x, Tensor filters);

}  // namespace rlxc::onnx
