#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// These take an image of [batch, channels, spatial...], and give their results with the channels last.

// The filters are [outputs, inputs per group, taps...].
Tensor convolve(Tensor x, Tensor filters, int64_t groups, const WindowAttrs& window);

// The filters are [inputs, outputs per group, taps...]. Of the window it reads the steps and dilations, and `crop` is
// the part of the whole result that is kept.
Tensor convolve_transposed(Tensor x, Tensor filters, int64_t groups, const WindowAttrs& window, const PadAttrs& crop);

// From [outputs, inputs per group, taps...] to what the graph's conv takes.
Tensor grouped_weights(Tensor filters, int64_t groups);

// The image with `fill` wherever the window would leave it. The window is moved to match.
Tensor with_border(Tensor image, Tensor fill, WindowAttrs& window);

}  // namespace rlxc
