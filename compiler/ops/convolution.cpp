#include "compiler/ops/convolution.h"

#include <algorithm>
#include <map>
#include <numeric>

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

// Neighbouring phases of `split_phases` that have their real taps in the same places. The other taps are zeros, which
// must meet no pixel: an infinite one would give NaN.
struct PhaseRun {
  int64_t first_phase, phases, first_tap = 0, taps = 0, spacing = 1;
};

std::vector<PhaseRun> find_phase_runs(int64_t size, int64_t step, int64_t dilation) {
  const int64_t period = step / std::gcd(step, dilation), spacing = dilation / std::gcd(step, dilation);
  std::map<int64_t, PhaseRun> by_phase;
  for (int64_t tap = 0; tap < std::min(size, period); ++tap) {
    const int64_t phase = tap * dilation % step, later = (size - 1 - tap) / period;
    const int64_t first = (size - 1) * dilation / step - (tap + later * period) * dilation / step;
    by_phase[phase] = {phase, 1, first, later + 1, later > 0 ? spacing : 1};
  }
  std::vector<PhaseRun> runs;
  const auto add = [&](const PhaseRun& run) {
    if (run.phases == 0) return;
    if (runs.empty() || runs.back().first_tap != run.first_tap || runs.back().taps != run.taps)
      return runs.push_back(run);
    runs.back().phases += run.phases;
  };
  int64_t next = 0;
  for (const auto& [phase, run] : by_phase) {
    add({next, phase - next});
    add(run);
    next = phase + 1;
  }
  add({next, step - next});
  return runs;
}

// From filters of [groups, inputs, outputs, taps, phases, taps, phases...] to [batch, pixels..., groups, phases...,
// outputs], with a convolution for each combination of runs along the axes from `axis` on.
Tensor convolve_phases(Tensor image, Tensor filters, const WindowAttrs& window,
                       const std::vector<std::vector<PhaseRun>>& runs, int axis = 0) {
  const int rank = window.shape.rank();
  Ints order = {0, 1, 2};
  Shape phases;
  for (int each = 0; each < rank; ++each) {
    order.insert(order.begin() + 1 + each, 3 + 2 * each);
    order.insert(order.end() - 1, 4 + 2 * each);
    phases.push_back(filters.shape()[4 + 2 * each]);
  }
  const Dim &groups = filters.shape()[0], &inputs = filters.shape()[1], &outputs = filters.shape()[2];
  const Shape shape = Shape{image.shape()[0]}.append(window.shape).append({groups}).append(phases).append({outputs});
  if (axis == rank) {
    const Shape matrices = {groups, Shape::of(window.window).elements() * inputs, phases.elements() * outputs};
    return reshape(conv(image, reshape(transpose(filters, order), matrices), window), shape);
  }
  std::vector<Tensor> parts;
  for (const auto& [first_phase, count, first_tap, taps, spacing] : runs[axis]) {
    if (taps == 0) {
      parts.push_back(broadcast(like(image, 0), shape.with(rank + 2 + axis, count)));
      continue;
    }
    WindowAttrs own = window;
    own.starts[axis] = window.starts[axis] + first_tap;
    own.window[axis] = taps;
    own.dilations[axis] = spacing;
    const Tensor real = slice(slice(filters, 4 + 2 * axis, first_phase, count), 3 + 2 * axis, first_tap, taps, spacing);
    parts.push_back(convolve_phases(image, real, own, runs, axis + 1));
  }
  return concat(parts, rank + 2 + axis);
}

}  // namespace

Tensor grouped_weights(Tensor filters, int64_t groups) {
  const Shape& shape = filters.shape();
  const Dim taps = shape.drop_front(2).elements(), outputs = shape[0] / groups;
  return reshape(transpose(reshape(filters, {groups, outputs, shape[1], taps}), {0, 3, 2, 1}),
                 {groups, taps * shape[1], outputs});
}

Tensor with_border(Tensor image, Tensor fill, WindowAttrs& window) {
  PadAttrs border{.shape = image.shape(), .starts = Shape{0}.append(window.starts).append({0})};
  bool is_needed = false;
  for (int axis = 0; axis < window.shape.rank(); ++axis) {
    const Dim reach =
        (window.shape[axis] - 1) * window.steps[axis] + (window.window[axis] - 1) * window.dilations[axis] + 1;
    if (window.starts[axis] == 0 && proves_at_most(reach, image.shape()[axis + 1])) continue;
    border.shape[axis + 1] = max(reach, 0);
    window.starts[axis] = 0;
    is_needed = true;
  }
  return is_needed ? pad(image, fill, border) : image;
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

// With a stride of s, each of s neighbouring results sees its own phase of the filter. So these are plain convolutions
// with an output channel for each phase, whose results are then interleaved. No zeros are put between the pixels.
Tensor convolve_transposed(Tensor x, Tensor filters, int64_t groups, const WindowAttrs& window, const PadAttrs& crop) {
  const Ints& steps = window.steps;
  const int rank = crop.shape.rank();
  const Dim inputs = filters.shape()[0] / groups, outputs = filters.shape()[1];

  filters = reshape(filters, Shape{groups, inputs}.append(filters.shape().drop_front(1)));
  WindowAttrs plain{.steps = Ints(rank, 1), .dilations = Ints(rank, 1)};
  std::vector<std::vector<PhaseRun>> runs;
  Ints result_order = {0};
  Shape interleaved;
  for (int axis = 0; axis < rank; ++axis) {
    const int taps = 3 + 2 * axis;
    runs.push_back(find_phase_runs(filters.shape()[taps].offset(), steps[axis], window.dilations[axis]));
    filters = split_phases(filters, taps, steps[axis], window.dilations[axis]);
    plain.window.push_back(filters.shape()[taps].offset());
    plain.starts.push_back(crop.starts[axis] / steps[axis] + 1 - plain.window[axis]);
    plain.shape.push_back(ceil_div(crop.starts[axis] % steps[axis] + crop.shape[axis], steps[axis]));
    interleaved.push_back(plain.shape[axis] * steps[axis]);
    result_order.insert(result_order.end(), {1 + axis, rank + 2 + axis});
  }
  result_order.insert(result_order.end(), {rank + 1, 2 * rank + 2});
  Tensor y = transpose(convolve_phases(channels_last(x), filters, plain, runs), result_order);
  y = reshape(y, Shape{x.shape()[0]}.append(interleaved).append({groups * outputs}));
  for (int axis = 0; axis < rank; ++axis) y = slice(y, axis + 1, crop.starts[axis] % steps[axis], crop.shape[axis]);
  return y;
}

}  // namespace rlxc
