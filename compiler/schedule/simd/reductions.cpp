// Reductions and scans that read memory in the order in which it lies. Where vectors run along axes that are kept, a
// task takes a strip of those, and keeps its running values in the nearest cache while the rows pass by.

#include "compiler/schedule/common/templates.h"
#include "compiler/schedule/simd/layouts.h"

namespace rlxc {
namespace {

// A scan writes all its strip, and threads would fight over the cache line at each border.
constexpr int64_t kStripVectors = 32, kScanStripVectors = 128;
constexpr int64_t kRowsPerSum = 8, kVectorsPerSum = 16;  // So many are combined in a register before they join a total.
constexpr double kLaneReductionCycles = 8;
constexpr int64_t kLongReduction = 1 << 18, kFewTasks = 8;  // Then each task's work is split.
constexpr int kReductionSplits = 16;

// A value for each position in the strip of a run that one task takes.
class Strip {
 public:
  Strip(GroupWriter& w, const Dim& length, int64_t vectors)
      : w_(w), length_(length), vectors_(vectors), first_(w.group(0, ceil_div(length, width())) * vectors) {}

  int64_t width() const { return vectors_ * w_.target.lanes; }
  Buffer declare(const std::string& name) const { return w_.k.shared(name, w_.dtype(), width()); }
  void for_positions(const Indexer::Loop& body) const {
    w_.for_vectors(length_, w_.target.lanes, first_, vectors_, body);
  }
  Value get(const Buffer& values, const Dim& position) const { return values.load(place(position), w_.lanes()); }
  void set(const Buffer& values, const Dim& position, Value x) const { values.store(place(position), x, w_.lanes()); }

 private:
  Value place(const Dim& position) const { return w_.value((position / w_.lanes() - first_) * w_.lanes()); }

  GroupWriter& w_;
  Dim length_;
  int64_t vectors_;
  Dim first_;
};

Value identity_in(GroupWriter& w) {
  return w.k.constant(w.dtype(), identity_of(w.anchor().attributes.combine(), w.dtype()));
}

class ReduceTemplate {
 public:
  // Vectors run `along` reduced axes or across them. Blocks are cut from the former, or else from the last reduced
  // axis.
  ReduceTemplate(const Graph& graph, const Group& group, const Target& target, AxisRun vectors, AxisRun blocks,
                 const ReductionSplit& splits)
      : w_(splits.writer(graph, group, target)),
        splits_(splits),
        vectors_(vectors),
        blocks_(blocks),
        reduced_(reduced_extents(graph, w_.anchor())),
        compensates_(is_long_sum(graph, w_.anchor())),
        split_(w_.group(2, splits.count)) {}

  Scheduled build() {
    vectors_.first == blocks_.first ? reduce_along() : reduce_across();
    return w_.finish("reduce");
  }

 private:
  Value combine(Value a, Value b) const { return elementwise(w_.anchor().attributes.combine(), {a, b}); }
  void accumulate(const Var& total, const Var& excess, Value x) const {
    compensates_ ? add_compensated(total, excess, x) : total.set(combine(total.get(), x));
  }

  // Gives `body` the start of each line of the reduced axes, with the number of each of this split's blocks of it.
  void for_blocks(const Index& kept, const Dim& size, const std::function<void(const Index&, const Dim&)>& body) {
    const Dim blocks = ceil_div(blocks_.of(reduced_).elements(), size), share = ceil_div(blocks, splits_.count);
    w_.for_each(blocks_.others(reduced_), [&](Index line) {
      for (int axis = 0; axis < line.rank(); ++axis) line[axis] = line[axis] + kept[axis];
      w_.for_range(min(share, blocks - split_ * share), [&](const Dim& block) { body(line, split_ * share + block); });
    });
  }

  void reduce_along() {
    const int lanes = w_.target.lanes;
    const Dim length = vectors_.of(reduced_).elements();
    w_.for_rows(w_.shape(), reduced_.elements(), [&](const Index& kept) {
      const Var total = w_.k.var(identity_in(w_), lanes), excess = w_.k.var(identity_in(w_), lanes);
      for_blocks(kept, kVectorsPerSum * lanes, [&](const Index& line, const Dim& block) {
        const Var partial = w_.k.var(identity_in(w_), lanes);
        w_.for_vectors(length, lanes, block * kVectorsPerSum, kVectorsPerSum, [&](const Dim& position) {
          const Value x = w_.input(0, vectors_.at(w_, reduced_, line, position));
          partial.set(combine(partial.get(), w_.or_where_masked(x, identity_in(w_))));
        });
        accumulate(total, excess, partial.get());
      });
      splits_.output(w_, split_, kept, reduce_lanes(total.get(), [&](Value a, Value b) { return combine(a, b); }));
    });
  }

  void reduce_across() {
    const Shape& shape = w_.shape();
    const Dim length = vectors_.of(shape).elements(), rows = blocks_.of(reduced_).elements();
    const Strip strip(w_, length, kStripVectors);
    const Buffer totals = strip.declare("totals"), excesses = strip.declare("excesses");
    const auto combine_rows = [&](const Index& line, const Dim& block, const Dim& position) {
      const Var partial = w_.k.var(identity_in(w_), w_.lanes());
      const Index start = vectors_.at(w_, shape, line, position);
      w_.for_range(min(rows - block * kRowsPerSum, kRowsPerSum), [&](const Dim& row) {
        const Value x = w_.input(0, blocks_.at(w_, reduced_, start, w_.bounded(block * kRowsPerSum + row, rows)));
        partial.set(combine(partial.get(), x));
      });
      return partial.get();
    };
    const Dim work = min(length, strip.width()) * reduced_.elements();
    w_.for_rows(vectors_.others(shape), work, [&](const Index& kept) {
      const auto finish = [&](const std::function<Value(const Dim&)>& total) {
        strip.for_positions(
            [&](const Dim& at) { splits_.output(w_, split_, vectors_.at(w_, shape, kept, at), total(at)); });
      };
      if (reduced_.elements() == rows && proves_at_most(rows, kRowsPerSum)) {
        return finish([&](const Dim& position) { return combine_rows(kept, 0, position); });
      }
      strip.for_positions([&](const Dim& position) {
        for (const Buffer& values : {totals, excesses}) strip.set(values, position, identity_in(w_));
      });
      for_blocks(kept, kRowsPerSum, [&](const Index& line, const Dim& block) {
        strip.for_positions([&](const Dim& position) {
          const Value partial = combine_rows(line, block, position);
          const Var total = w_.k.var(strip.get(totals, position)), excess = w_.k.var(strip.get(excesses, position));
          accumulate(total, excess, partial);
          strip.set(totals, position, total.get());
          if (compensates_) strip.set(excesses, position, excess.get());
        });
      });
      finish([&](const Dim& position) { return strip.get(totals, position); });
    });
  }

  GroupWriter w_;
  const ReductionSplit& splits_;
  AxisRun vectors_, blocks_;
  Shape reduced_;
  bool compensates_;
  Dim split_;
};

}  // namespace

std::vector<Variant> schedule_reduce_by_layout(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group, target);
  const Shape &source = w.input_shape(0), reduced = reduced_extents(graph, w.anchor());
  const auto read = [&](const Index& index) { w.input(0, index); };
  const auto along = cheapest_run(w, source, [&](int axis) { return reduced[axis] != 1; }, read);
  const auto across = cheapest_run(w, source, [&](int axis) { return reduced[axis] == 1; }, read);
  if (!along || source.elements() == 0) return {};
  const bool runs_along = !across || along->cost + kLaneReductionCycles / likely_elements(reduced) <= across->cost;
  int last = reduced.rank() - 1;
  while (reduced[last] == 1) --last;
  const AxisRun vectors = runs_along ? along->run : across->run,
                blocks = runs_along ? vectors : AxisRun{last, last + 1};
  const auto schedule = [&](const ReductionSplit& splits) {
    return ReduceTemplate(graph, group, target, vectors, blocks, splits).build();
  };

  const Dim abreast = runs_along ? 1 : kStripVectors * target.lanes;
  const Dim shortest =
      runs_along ? kLongReduction : max(kLongReduction / max(w.shape().elements(), 1), kLongReduction / abreast);
  const Condition splits =
      at_most(shortest, blocks.of(reduced).elements()) && less(w.shape().elements(), kFewTasks * abreast);
  std::vector<Variant> variants;
  if (!splits.is_never()) {
    variants.push_back(
        split_reduction(graph, group, target, kReductionSplits, w.anchor().attributes.combine(), schedule));
    variants.back().when = splits;
  }
  if (!splits.is_always()) variants.emplace_back(schedule({}));
  return variants;
}

Scheduled schedule_scan_abreast(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter trial(graph, group, target), w(graph, group, target);
  const Shape& shape = w.shape();
  const int64_t axis = w.anchor().attrs<ScanAttrs>().axis;
  const auto copy = [&](const Index& index) { trial.output(index, trial.input(0, index)); };
  const AxisRun run = cheapest_run(trial, shape, [&](int each) { return each > axis; }, copy).value().run;
  const Dim length = run.of(shape).elements();
  const Strip strip(w, length, kScanStripVectors);
  const Buffer totals = strip.declare("totals");
  w.for_rows(run.others(shape).with(axis, 1), min(length, strip.width()) * shape[axis], [&](const Index& line) {
    strip.for_positions([&](const Dim& position) { strip.set(totals, position, identity_in(w)); });
    w.for_range(shape[axis], [&](const Dim& step) {
      strip.for_positions([&](const Dim& position) {
        const Index index = run.at(w, shape, line.with(axis, step), position);
        const Value before = strip.get(totals, position);
        const Value total = elementwise(w.anchor().attributes.combine(), {before, w.input(0, index)});
        strip.set(totals, position, total);
        w.output(index, total);
      });
    });
  });
  return w.finish("scan");
}

}  // namespace rlxc
