// Pools and convolutions over images of one channel. Vectors run along the rows. A block of results, of a few vectors
// for each of a few filters, stays in registers. Only blocks that reach beyond a row's ends mask their loads.

#include <algorithm>

#include "compiler/schedule/common/templates.h"
#include "compiler/schedule/simd/layouts.h"

namespace rlxc {
namespace {

constexpr int64_t kMostRowVectors = 4, kFewestRowVectors = 2;
constexpr int64_t kTapsPerElementOfWork = 4;

// The size of equal parts that are as few as may be.
int even_part(int64_t total, int64_t most) {
  const int64_t parts = std::max<int64_t>((total + most - 1) / most, 1);
  return static_cast<int>(std::max<int64_t>((total + parts - 1) / parts, 1));
}

class PlanarWindowTemplate {
 public:
  PlanarWindowTemplate(const Graph& graph, const Group& group, const Target& target)
      : w_(graph, group, target),
        window_(w_.anchor().attributes.window()),
        taps_(Shape::of(window_.window)),
        lanes_(target.lanes),
        filters_(filters_per_image(w_)),
        height_(even_part(filters_, target.vector_registers * 3 / 4 / kFewestRowVectors)),
        vectors_(even_part(ceil_div(w_.shape()[-2], lanes_).range().max,
                           std::min<int64_t>(target.vector_registers * 3 / 4 / height_, kMostRowVectors))),
        staged_(w_.k.shared("block", w_.dtype(), int64_t{height_} * vectors_ * lanes_)) {}

  Scheduled build() {
    const Shape& shape = w_.shape();
    const Dim width = vectors_ * lanes_, blocks = ceil_div(shape[-2], width);
    const Dim work = width * height_ * ceil_div(taps_.elements(), kTapsPerElementOfWork);
    const Dim share = max(Indexer::kWorkPerGroup * height_ / work, 1), part = w_.group(0, ceil_div(blocks, share));
    const Shape rows =
        Shape{w_.input_shape(0)[0], ceil_div(filters_, height_)}.append(shape.slice(1, shape.rank() - 2));
    w_.for_rows(rows, min(blocks, share) * work, [&](const Index& row) {
      w_.for_range(min(share, blocks - part * share), [&](const Dim& turn) {
        const Dim first = (part * share + turn) * width;
        const Dim start = window_.starts[-1] + first * window_.steps.back();
        const Dim reach = (width - 1) * window_.steps.back() + (taps_[-1] - 1) * window_.dilations.back();
        w_.k.when(
            w_.below(-1, start) & w_.below(start + reach, w_.input_shape(0)[-2]), [&] { compute(row, start, false); },
            [&] { compute(row, start, true); });
        write_out(row, first);
      });
    });
    return w_.finish(to_string(w_.anchor().op) + "_planar");
  }

 private:
  // Past the last filter, it repeats.
  Dim filter(const Index& row, const Dim& offset) {
    const Dim number = row[1] * height_ + offset;
    return filters_ % height_ == 0 ? w_.bounded(number, filters_) : w_.clamped(number, filters_);
  }

  // The taps of a row are the outer loop, so that the inner ones find their masks made.
  void compute(const Index& row, const Dim& start, bool is_at_edge) {
    const Shape& image = w_.input_shape(0);
    const OpKind combine = w_.anchor().attributes.combine();
    const Value identity = w_.k.constant(w_.dtype(), identity_of(combine, w_.dtype()));
    std::vector<Var> sums;
    std::vector<Dim> results;
    while (std::ssize(sums) < int64_t{height_} * vectors_) sums.push_back(w_.k.var(identity, lanes_));
    while (std::ssize(results) < height_) results.push_back(row[0] * filters_ + filter(row, std::ssize(results)));
    const auto add_tap = [&](const Index& line, const Index& tap, const Dim& lane) {
      std::vector<Value> pixels(vectors_);
      for (int vector = 0; vector < vectors_; ++vector) {
        const Dim column = start + (lane + vector * lanes_) * window_.steps.back() + tap[-1] * window_.dilations.back();
        const auto read = [&] { return w_.input(0, line.append({w_.bounded(column, image[-2]), 0})); };
        pixels[vector] = is_at_edge ? w_.guarded(w_.within(column, image[-2]), read, identity) : read();
      }
      for (int each = 0; each < height_; ++each) {
        const Value weight = tap_weight(w_, results[each], taps_.flatten(tap), 0);
        for (int vector = 0; vector < vectors_; ++vector) {
          const Var& sum = sums[each * vectors_ + vector];
          sum.set(weight ? fma(pixels[vector], weight, sum) : elementwise(combine, {sum.get(), pixels[vector]}));
        }
      }
    };
    w_.with_lanes(lanes_, [&](const Dim& lane) {
      w_.for_range(taps_[-1], [&](const Dim& last_tap) {
        w_.for_each(taps_.drop_back(1), [&](const Index& tap) {
          Index line = {row[0]};
          Value inside = w_.k.constant(DType::Bool, 1);
          for (int axis = 0; axis < tap.rank(); ++axis) {
            const Dim position =
                window_.starts[axis] + row[axis + 2] * window_.steps[axis] + tap[axis] * window_.dilations[axis];
            inside = inside & w_.within(position, image[axis + 1]);
            line.push_back(w_.bounded(position, image[axis + 1]));
          }
          w_.k.when(inside, [&] { add_tap(line, tap.append({last_tap}), lane); });
        });
      });
    });
    for (size_t i = 0; i < sums.size(); ++i) staged_.store(w_.value(static_cast<int64_t>(i) * lanes_), sums[i], lanes_);
  }

  // By way of memory, so that the epilogue is compiled once.
  void write_out(const Index& row, const Dim& first) {
    w_.for_range(min(height_, filters_ - row[1] * height_), [&](const Dim& each) {
      const Index line =
          Index{row[0] * filters_ + w_.bounded(row[1] * height_ + each, filters_)}.append(row.drop_front(2));
      w_.for_vectors(w_.shape()[-2], lanes_, first / lanes_, vectors_, [&](const Dim& column) {
        const Value x = staged_.load(w_.value((each * vectors_ + column / lanes_) * lanes_ - first), lanes_);
        w_.output(line.append({column, 0}), x);
      });
    });
  }

  GroupWriter w_;
  const WindowAttrs& window_;
  Shape taps_;
  int lanes_;
  int64_t filters_;
  int height_, vectors_;  // Of a block.
  Buffer staged_;
};

}  // namespace

Scheduled schedule_planar_window(const Graph& graph, const Group& group, const Target& target) {
  return PlanarWindowTemplate(graph, group, target).build();
}

}  // namespace rlxc
