// The columns of a head's memory never meet. So a group takes a few vectors of them through all the steps, where they
// lie: the state keeps each group's columns together, and those fit the nearest cache. One pass down the columns
// applies a step's change, answers its query, and recalls the next step's key.

#include <numeric>

#include "compiler/schedule/common/recurrence.h"
#include "compiler/schedule/simd/simd.h"

namespace rlxc {

Scheduled schedule_delta_rule_in_cache(const Graph& graph, const Group& group, const Target& target) {
  using In = DeltaRuleInputs;
  constexpr int kMostVectors = 4, kUnrolledRows = 2;
  RecurrenceWriter w(graph, group, target);
  const Shape heads = w.shape().drop_back(2);
  const Dim steps = w.shape()[-2];
  const int64_t rows = w.input_shape(In::kKeys)[-1].offset(), columns = w.shape()[-1].offset();
  const int lanes = static_cast<int>(std::gcd(columns, target.lanes));
  // Half the cache is left to the queries and keys that pass through it.
  int vectors = static_cast<int>(std::gcd(columns / lanes, kMostVectors));
  while (vectors > 1 && rows * vectors * lanes * size_of(DType::F32) > target.cache_kib * 1024 / 2) vectors /= 2;
  const int64_t width = int64_t{vectors} * lanes, tiles = columns / width;

  const Dim tile = w.group(0, tiles), number = w.group(1, heads.elements() * min(steps, 1));
  const Index head = heads.unflatten(w.bounded(number, heads.elements()));
  const RecurrenceWriter::Line line = w.line(head);
  const auto input = [&](In::Input which, const Dim& step, const Dim& feature) {
    return w.input(which, head.append({step, feature}));
  };
  w.with_lanes(lanes, [&](const Dim& lane) {
    const auto place = [&](const Dim& row, int vector) {
      return line.start + (tile * rows + row) * width + int64_t{vector} * lanes + lane;
    };
    const auto column = [&](int vector) { return tile * width + int64_t{vector} * lanes + lane; };
    const auto zeros = [&] {
      std::vector<Var> sums;
      while (std::ssize(sums) < vectors) sums.push_back(w.k.var(w.number(0), lanes));
      return sums;
    };

    w.k.when(~line.continues, [&] {
      w.for_range(rows, [&](const Dim& row) {
        for (int i = 0; i < vectors; ++i) w.store(w.state, place(row, i), w.number(0));
      });
    });
    const std::vector<Var> recalled = zeros();
    w.for_range(rows, [&](const Dim& row) {
      const Value key = input(In::kKeys, 0, row);
      for (int i = 0; i < vectors; ++i) recalled[i].set(fma(key, w.load(w.state, place(row, i)), recalled[i]));
    });

    w.for_range(steps, [&](const Dim& step) {
      const Dim next = w.clamped(step + 1, steps);
      const Value decay = input(In::kDecays, step, 0), rate = input(In::kRates, step, 0);
      std::vector<Value> changes;
      for (int i = 0; i < vectors; ++i) {
        const Value value = input(In::kValues, step, column(i));
        changes.push_back(fma(-decay, recalled[i], value) * rate);
        recalled[i].set(w.number(0));
      }
      const std::vector<Var> answers = zeros();
      w.for_unrolled(rows, kUnrolledRows, [&](const Dim& row) {
        const Value key = input(In::kKeys, step, row), query = input(In::kQueries, step, row),
                    next_key = input(In::kKeys, next, row);
        for (int i = 0; i < vectors; ++i) {
          const Value held = fma(key, changes[i], w.load(w.state, place(row, i)) * decay);
          w.store(w.state, place(row, i), held);
          answers[i].set(fma(query, held, answers[i]));
          recalled[i].set(fma(next_key, held, recalled[i]));
        }
      });
      for (int i = 0; i < vectors; ++i) w.output(head.append({step, column(i)}), answers[i].get());
    });
  });
  return w.finish("delta_rule");
}

}  // namespace rlxc
