// The columns of a head's memory never meet. So a team of threads holds one vector of them in registers through all the
// steps, each member a few rows, and the state keeps them in the order of the threads. Steps wait for one another, so
// each loads the operands of the next before it computes.

#include <numeric>

#include "compiler/schedule/common/recurrence.h"
#include "compiler/schedule/simt/simt.h"

namespace rlxc {
namespace {

class DeltaRuleTemplate {
 public:
  DeltaRuleTemplate(const Graph& graph, const Group& group, const Target& target)
      : w_(graph, group, target),
        steps_(w_.shape()[-2]),
        team_(static_cast<int>(std::gcd(w_.input_shape(In::kKeys)[-1].offset(), kLargestTeam))),
        rows_(static_cast<int>(w_.input_shape(In::kKeys)[-1].offset()) / team_),
        lanes_(w_.lanes_along(w_.shape()[-1])) {
    while (lanes_ > 1 && rows_ * lanes_ > kMostHeldFloats) lanes_ /= 2;
  }

  Scheduled build() {
    const Shape tasks = w_.shape().drop_back(2).append({w_.shape()[-1] / lanes_});
    const Dim thread = w_.use_threads(std::min(kDeltaThreads, w_.target.max_invocations));
    const int teams = w_.threads() / team_;
    const Dim wanted = w_.group(0, ceil_div(tasks.elements(), teams) * min(steps_, 1)) * teams + thread / team_;
    // Spare teams must still reach the barriers. They repeat the last task, and leave its state alone.
    const Value is_real = w_.below(wanted, tasks.elements());
    const Dim number = w_.clamped(wanted, tasks.elements());
    task_ = tasks.unflatten(number);
    member_ = thread % team_;
    const RecurrenceWriter::Line line = w_.line(task_.drop_back(1));
    const auto place = [&](int row) {
      return w_.value(line.start + ((task_[-1] * rows_ + row) * team_ + member_) * lanes_);
    };

    for (int row = 0; row < rows_; ++row) {
      held_.push_back(w_.k.var(w_.state.load(place(row), lanes_, is_real & line.continues), lanes_));
    }
    std::vector<Var> fetched;
    for (const Value x : fetch(0)) fetched.push_back(w_.k.var(x, x.type.lanes));
    w_.for_range(steps_, [&](const Dim& step) {
      const std::vector<Value> next = fetch(w_.clamped(step + 1, steps_));
      const Value answer = take_step(fetched);
      for (size_t i = 0; i < next.size(); ++i) fetched[i].set(next[i]);
      w_.k.when(is_real & w_.below(member_, 1), [&] {
        w_.with_lanes(lanes_, [&](const Dim& lane) { w_.output(index(step, task_[-1] * lanes_ + lane), answer); });
      });
    });
    for (int row = 0; row < rows_; ++row) w_.state.store(place(row), held_[row], lanes_, is_real);
    return w_.finish("delta_rule");
  }

 private:
  using In = DeltaRuleInputs;
  static constexpr int kDeltaThreads = 64;  // Few, so that many processors share a model's few heads.
  static constexpr int kLargestTeam = 16, kMostHeldFloats = 32;
  enum Fetched : uint8_t { kValue, kDecay, kRate, kFeatures };  // Then this thread's rows of the key, and of the query.

  Index index(const Dim& step, const Dim& feature) const { return task_.drop_back(1).append({step, feature}); }

  std::vector<Value> fetch(const Dim& step) {
    std::vector<Value> values;
    w_.with_lanes(lanes_, [&](const Dim& lane) {
      values.push_back(w_.input(In::kValues, index(step, task_[-1] * lanes_ + lane)));
    });
    for (const In::Input input : {In::kDecays, In::kRates}) values.push_back(w_.input(input, index(step, 0)));
    const int lanes = w_.lanes_along(rows_);
    for (const In::Input input : {In::kKeys, In::kQueries}) {
      w_.with_lanes(lanes, [&](const Dim& lane) {
        for (int row = 0; row < rows_; row += lanes) {
          const Value vector = w_.input(input, index(step, member_ * rows_ + row + lane));
          for (int i = 0; i < lanes; ++i) values.push_back(lane_of(vector, i));
        }
      });
    }
    return values;
  }

  Value recall(std::span<const Var> features) {
    Value sum = w_.number(0);
    for (int row = 0; row < rows_; ++row) sum = fma(features[row], held_[row], sum);
    return w_.reduce_among(sum, {team_}, std::plus<>());
  }

  // Returns the answer to its query.
  Value take_step(std::span<const Var> fetched) {
    const std::span<const Var> key = fetched.subspan(kFeatures), query = key.subspan(rows_);
    const Value recalled = recall(key), decay = fetched[kDecay].get(), rate = fetched[kRate].get();
    const Value change = fma(-decay, recalled, fetched[kValue]) * rate;
    for (int row = 0; row < rows_; ++row) {
      const Value kept = held_[row] * decay;
      held_[row].set(fma(key[row], change, kept));
    }
    return recall(query);
  }

  RecurrenceWriter w_;
  Dim steps_;
  int team_, rows_, lanes_;
  Index task_;  // A head, and a vector of its columns.
  Dim member_;
  std::vector<Var> held_;
};

}  // namespace

Scheduled schedule_delta_rule_in_registers(const Graph& graph, const Group& group, const Target& target) {
  return DeltaRuleTemplate(graph, group, target).build();
}

}  // namespace rlxc
