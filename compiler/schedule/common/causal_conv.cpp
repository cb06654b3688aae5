// A task takes a vector of channels through a few steps, with the steps before in registers. Only the first task along
// a sequence reaches back into the state, so that one also replaces it.

#include "compiler/schedule/common/recurrence.h"
#include "compiler/schedule/common/templates.h"

namespace rlxc {

Scheduled schedule_causal_conv(const Graph& graph, const Group& group, const Target& target) {
  using In = CausalConvInputs;
  RecurrenceWriter w(graph, group, target);
  const Dim steps = w.shape()[-2];
  const int64_t kept = w.input_shape(In::kState)[-2].offset(), run = std::max<int64_t>(kept, target.is_simt() ? 4 : 8);

  const Shape tasks = w.shape().drop_back(1).with(-1, ceil_div(steps, run));
  w.for_elements(tasks, w.shape()[-1], run, [&](const Index& task, const Dim& channel) {
    const Dim first = task[-1] * run;
    const auto at = [&](const Dim& step, const Dim& limit) {
      return task.with(-1, w.bounded(step, limit)).append({channel});
    };
    const RecurrenceWriter::Line line = w.line(task.drop_back(1));
    const auto in_state = [&](const Dim& row) { return line.start + w.bounded(row, kept) * w.shape()[-1] + channel; };
    // The `kept` steps before `end`. Those before step 0 are an earlier run's.
    const auto steps_before = [&](const Dim& end) {
      std::vector<Value> found;
      for (int64_t back = kept; back > 0; --back) {
        const Dim step = end - back;
        const Value is_old = w.below(step, 0);
        const auto from_state = [&] { return w.load(w.state, in_state(step + kept)); };
        const Value old = w.guarded(is_old & line.continues, from_state, w.number(0));
        found.push_back(w.guarded(~is_old, [&] { return w.input(In::kSteps, at(step, steps)); }, old));
      }
      return found;
    };

    std::vector<Var> history;
    for (const Value x : steps_before(first)) history.push_back(w.k.var(x, w.lanes()));
    w.k.when(w.below(first, 1), [&] {
      for (int64_t row = 0; const Value x : steps_before(steps)) w.store(w.state, in_state(row++), x);
    });

    std::vector<Value> weights;
    for (int64_t tap = 0; tap <= kept; ++tap) weights.push_back(w.input(In::kWeights, {tap, channel}));
    w.for_range(min(run, steps - first), [&](const Dim& offset) {
      const Index index = at(first + offset, steps);
      const Value x = w.input(In::kSteps, index);
      Value sum = x * weights[kept];
      for (int64_t tap = 0; tap < kept; ++tap) {
        sum = fma(history[tap], weights[tap], sum);
        history[tap].set(tap + 1 < kept ? history[tap + 1].get() : x);
      }
      w.output(index, sum);
    });
  });
  return w.finish("causal_conv");
}

}  // namespace rlxc
