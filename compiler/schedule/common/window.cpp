// Pooling and depthwise convolution. Lanes run along the channels, and each step makes a few neighbouring pixels, which
// share their weights and most of their inputs.

#include "compiler/schedule/common/templates.h"

namespace rlxc {
namespace {

constexpr int64_t kPixels = 4;
constexpr int64_t kMaxUnrolledTaps = 7;

class WindowTemplate {
 public:
  WindowTemplate(const Graph& graph, const Group& group, const Target& target)
      : w_(graph, group, target),
        window_(w_.anchor().attributes.window()),
        taps_(Shape::of(window_.window)),
        unrolled_(window_.window.back() <= kMaxUnrolledTaps ? window_.window.back() : 1),
        pixels_(proves_below(w_.shape()[-2], kPixels) ? 1 : kPixels) {}

  Scheduled build() {
    const Shape blocks = w_.shape().drop_back(2).append({ceil_div(w_.shape()[-2], pixels_)});
    w_.for_elements(blocks, w_.shape()[-1], pixels_, [&](const Index& block, const Dim& channel) {
      make_pixels(block.with(-1, block[-1] * pixels_).append({channel}));
    });
    return w_.finish(to_string(w_.anchor().op));
  }

 private:
  Value identity() { return w_.k.constant(w_.dtype(), identity_of(w_.anchor().attributes.combine(), w_.dtype())); }

  void make_pixels(const Index& first) {
    std::vector<Var> accumulators;
    while (std::ssize(accumulators) < pixels_) accumulators.push_back(w_.k.var(identity(), w_.lanes()));
    w_.for_each(taps_.with(-1, taps_[-1] / unrolled_), [&](const Index& tap) {
      Index source = first.with(0, first[0] / filters_per_image(w_));
      Value inside = w_.below(0, w_.input_shape(0)[-2]);
      for (int axis = 0; axis < tap.rank(); ++axis) {
        Dim& position = source[axis + 1];
        position = window_.starts[axis] + position * window_.steps[axis] + tap[axis] * window_.dilations[axis];
        if (axis + 1 == tap.rank()) break;
        inside = inside & w_.within(position, w_.input_shape(0)[axis + 1]);
        position = w_.bounded(position, w_.input_shape(0)[axis + 1]);
      }
      w_.k.when(inside, [&] { add_row(accumulators, first[0], source, tap); });
    });
    const Dim width = w_.shape()[-2];
    for (int pixel = 0; pixel < pixels_; ++pixel) {
      const Dim column = first[-2] + pixel;
      w_.k.when(w_.below(column, width),
                [&] { w_.output(first.with(-2, w_.bounded(column, width)), accumulators[pixel].get()); });
    }
  }

  void add_row(const std::vector<Var>& accumulators, const Dim& image, const Index& source, const Index& first_tap) {
    const Dim width = w_.input_shape(0)[-2];
    std::map<int64_t, Value> inputs;
    const auto input = [&](int64_t distance) {
      const Dim column = source[-2] + distance;
      const auto read = [&] { return w_.input(0, source.with(-2, w_.bounded(column, width))); };
      if (!inputs.contains(distance)) inputs[distance] = w_.guarded(w_.within(column, width), read, identity());
      return inputs[distance];
    };
    for (int64_t tap = 0; tap < unrolled_; ++tap) {
      const Value weight = tap_weight(w_, image, taps_.flatten(first_tap) + tap, source[-1]);
      for (int pixel = 0; pixel < pixels_; ++pixel) {
        const Value x = input(pixel * window_.steps.back() + tap * window_.dilations.back()),
                    before = accumulators[pixel].get();
        accumulators[pixel].set(weight ? fma(x, weight, before)
                                       : elementwise(w_.anchor().attributes.combine(), {before, x}));
      }
    }
  }

  GroupWriter w_;
  const WindowAttrs& window_;
  Shape taps_;
  int64_t unrolled_, pixels_;
};

}  // namespace

int64_t filters_per_image(const GroupWriter& w) {
  return w.anchor().op == OpKind::Pool || w.input_shape(1).rank() == 2 ? 1 : w.input_shape(1)[1].offset();
}

Value tap_weight(GroupWriter& w, const Dim& image, const Dim& tap, const Dim& channel) {
  if (w.anchor().op == OpKind::Pool) return {};
  const Shape filters = w.input_shape(1).drop_back(2);
  return w.input(1, filters.unflatten(image % filters.elements()).append({tap, channel}));
}

Scheduled schedule_window(const Graph& graph, const Group& group, const Target& target) {
  return WindowTemplate(graph, group, target).build();
}

}  // namespace rlxc
