#include "compiler/ops/convolution.h"

#include "compiler/ops/expressions.h"

namespace rlxc {
namespace {

// Splits an axis of taps, dilated and flipped, into [taps, phases].
Tensor split_phases(Tensor filters, int64_t axis, int64_t step, int64_t dilation) {
  const Shape& shape = filters.shape();
  const Shape front = shape.slice(0, axis), back = shape.drop_front(axis + 1);
  const Dim taps = ceil_div((shape[axis] - 1) * dilation + 1, step);
  const Tensor dilated = reshape(pad_axis(insert_axis(filters, axis + 1), axis + 1, 0, dilation),
                                 shape.with(axis, shape[axis] * dilation));
  return reversed(reshape(pad_axis(dilated, axis, 0, taps * step), front.append({taps, step}).append(back)), axis);
}

}  // namespace

Tensor grouped_weights(Tensor filters, int64_t groups) {
  const Shape& shape = filters.shape();
  const Dim taps = shape.drop_front(2).elements(), outputs = shape[0] / groups;
  return reshape(transpose(reshape(filters, {groups, outputs, shape[1], taps}), {0, 3, 2, 1}),
                 {groups, taps * shape[1], outputs});
}

Tensor convolve(Tensor x, Tensor filters, int64_t groups, const WindowAttrs& window) {
  const Shape& shape = filters.shape();
  if (groups == 1 || shape[0] != groups || shape[1] != 1) {
    const Tensor image = channels_last(x);
    return conv(image, grouped_weights(filters, groups), window);
  }
  const Tensor weights = swap_last(reshape(filters, {groups, shape.drop_front(2).elements()}));
  return depthwise_conv(channels_last(x), weights, window);
}

// With a stride of s, each of s neighbouring results sees its own phase of the filter. So this is a plain convolution
// with an output channel for each phase, whose results are then interleaved. No zeros are put between the pixels.
Tensor convolve_transposed(Tensor x, Tensor filters, int64_t groups, const WindowAttrs& window, const PadAttrs& crop) {
  const Ints& steps = window.steps;
  const int rank = crop.shape.rank();
  const Dim inputs = filters.shape()[0] / groups, outputs = filters.shape()[1];

  filters = reshape(filters, Shape{groups, inputs}.append(filters.shape().drop_front(1)));
  WindowAttrs plain{.steps = Ints(rank, 1), .dilations = Ints(rank, 1)};
  Ints filter_order = {0, 1, 2}, result_order = {0};
  Shape interleaved;
  for (int axis = 0; axis < rank; ++axis) {
    const int taps = 3 + 2 * axis;
    filters = split_phases(filters, taps, steps[axis], window.dilations[axis]);
    plain.window.push_back(filters.shape()[taps].offset());
    plain.starts.push_back(crop.starts[axis] / steps[axis] + 1 - plain.window[axis]);
    plain.shape.push_back(ceil_div(crop.starts[axis] % steps[axis] + crop.shape[axis], steps[axis]));
    interleaved.push_back(plain.shape[axis] * steps[axis]);
    filter_order.insert(filter_order.begin() + 1 + axis, taps);
    filter_order.insert(filter_order.end() - 1, taps + 1);
    result_order.insert(result_order.end(), {1 + axis, rank + 2 + axis});
  }
  result_order.insert(result_order.end(), {rank + 1, 2 * rank + 2});
  const Shape phases = Shape::of(steps).append({outputs}), batch = {x.shape()[0]};
  const Tensor weights = reshape(transpose(filters, filter_order),
                                 {groups, Shape::of(plain.window).elements() * inputs, phases.elements()});
  Tensor y = conv(channels_last(x), weights, plain);
  y = transpose(reshape(y, batch.append(plain.shape).append({groups}).append(phases)), result_order);
  y = reshape(y, batch.append(interleaved).append({groups * outputs}));
  for (int axis = 0; axis < rank; ++axis) y = slice(y, axis + 1, crop.starts[axis] % steps[axis], crop.shape[axis]);
  return y;
}

}  // namespace rlxc
