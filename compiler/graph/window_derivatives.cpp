// Convolutions and pools. A window's taps are gathered into patches, [batch, pixels, taps, channels], and the gradients
// of those are scattered back. Where windows move a pixel at a time, the same operator, transposed, does that quicker.

#include <algorithm>
#include <cmath>

#include "compiler/graph/build.h"
#include "compiler/graph/derivatives.h"

namespace rlxc {
namespace {

class Windows {
 public:
  explicit Windows(Tensor y)
      : batch(y.shape()[0]),
        pixels(y.attributes().window().shape.elements()),
        taps(Shape::of(y.attributes().window().window).elements()),
        window_(y.attributes().window()),
        image_(widen(y.input(0))),
        extents_(image_.shape().slice(1, image_.rank() - 1)),
        flat_{batch, extents_.elements(), image_.shape()[-1]} {}

  Tensor patches(double outside) const {
    const Tensor all = gather(reshape(image_, flat_), reshape(positions(), {pixels, taps}), 1);
    return select(positions() < like(positions(), 0), like(all, outside), all);
  }

  // A result, or its gradient, made to broadcast against patches.
  Tensor per_pixel(Tensor x) const { return reshape(x, {batch, pixels, 1, x.shape()[-1]}); }

  // An image that is the sum of `values` at the positions `at`. Both have the axes of patches.
  Tensor scatter(Tensor at, Tensor values) const {
    const Dim count = pixels * at.shape()[2];
    const Tensor updates = reshape(broadcast(values, {batch, pixels, at.shape()[2], flat_[2]}), flat_.with(1, count));
    const Tensor rows = reshape(at, {at.shape()[0], count, at.shape()[3]});
    return reshape(rlxc::scatter(zeros(values, flat_), rows, updates), image_.shape());
  }

  bool are_dense() const { return std::ranges::count(window_.steps, 1) == extents_.rank(); }

  // For dense windows: those over the result that reach each pixel of the image, with their taps in reverse.
  WindowAttrs transposed() const {
    WindowAttrs back = window_;
    back.shape = extents_;
    for (int axis = 0; axis < extents_.rank(); ++axis) {
      back.starts[axis] = (1 - window_.window[axis]) * window_.dilations[axis] - window_.starts[axis];
    }
    return back;
  }

  Tensor reverse_taps(Tensor weights, int axis) const { return slice(weights, axis, taps - 1, taps, -1); }

  // Of each tap in the flattened image, or -1 outside it.
  Tensor positions() const {
    Graph& graph = *image_.graph;
    const Shape grid = window_.shape.append(Shape::of(window_.window));
    Tensor flat = extent(graph, 0), is_inside = equal(flat, flat);
    for (int axis = 0; axis < extents_.rank(); ++axis) {
      const Tensor size = extent(graph, extents_[axis]);
      const Tensor place = iota(graph, grid, axis) * extent(graph, window_.steps[axis]) +
                           iota(graph, grid, extents_.rank() + axis) * extent(graph, window_.dilations[axis]) +
                           extent(graph, window_.starts[axis]);
      is_inside = is_inside & (like(place, -1) < place) & (place < size);
      flat = flat * size + place;
    }
    return reshape(select(is_inside, flat, like(flat, -1)), {1, pixels, taps, 1});
  }

  Dim batch, pixels, taps;

 private:
  const WindowAttrs& window_;
  Tensor image_;
  Shape extents_, flat_;
};

}  // namespace

Tensor derive_conv(Tensor y, Tensor g, size_t input) {
  const Windows w(y);
  const Tensor weights = y.input(1);
  const Dim groups = weights.shape()[0], inputs = weights.shape()[1] / w.taps, outputs = weights.shape()[2];
  if (input == 0 && w.are_dense()) {
    const Tensor reversed = w.reverse_taps(reshape(weights, {groups, w.taps, inputs, outputs}), 1);
    const Tensor back = reshape(transpose(reversed, {0, 1, 3, 2}), {groups, w.taps * outputs, inputs});
    return conv(g, back, w.transposed());
  }

  const Dim rows = w.batch * w.pixels;
  const Tensor by_group = move_axis(reshape(g, {rows, groups, outputs}), 1, 0);
  if (input == 0) {
    const Tensor patches = reshape(matmul(by_group, transpose(weights, {0, 2, 1})), {groups, rows, w.taps, inputs});
    return w.scatter(w.positions(), reshape(move_axis(patches, 0, 2), {w.batch, w.pixels, w.taps, groups * inputs}));
  }
  const Tensor patches = move_axis(reshape(w.patches(0), {rows, w.taps, groups, inputs}), 2, 0);
  return matmul(transpose(reshape(patches, {groups, rows, w.taps * inputs}), {0, 2, 1}), by_group);
}

Tensor derive_depthwise(Tensor y, Tensor g, size_t input) {
  if (y.input(1).rank() != 2) throw no_derivative_for(y.node().op);
  const Windows w(y);
  if (input == 1) return w.patches(0) * w.per_pixel(g);
  const Tensor weights = widen(y.input(1));
  return w.are_dense() ? depthwise_conv(g, w.reverse_taps(weights, 0), w.transposed())
                       : w.scatter(w.positions(), w.per_pixel(g) * weights);
}

Tensor derive_pool(Tensor y, Tensor g, size_t) {
  const Windows w(y);
  const OpKind op = y.attributes().combine();
  if (op == OpKind::Mul) throw no_derivative_for(op);
  if (op == OpKind::Add) {
    return w.are_dense() ? pool(g, w.transposed()) : w.scatter(w.positions(), w.per_pixel(g));
  }
  // Of the taps that tie, the first takes the gradient.
  const Tensor wins = equal(w.patches(NAN), w.per_pixel(widen(y)));
  const Tensor first = reduce(select(wins, w.positions(), like(w.positions(), HUGE_VAL)), OpKind::Min, {2});
  return w.scatter(first, w.per_pixel(g));
}

}  // namespace rlxc
