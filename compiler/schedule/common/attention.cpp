#include "compiler/schedule/common/attention.h"

#include <numeric>

#include "compiler/schedule/common/templates.h"

namespace rlxc {
namespace {

constexpr int64_t kMostLanes = 64;

// A part's row holds its weighted sum of values, and then these.
enum PartWeight : uint8_t { kTop, kTotal };

}  // namespace

Dim kv_length(GroupWriter& w) {
  const Dim& keys = w.input_shape(kKeys)[-2];
  const auto& attrs = w.anchor().attrs<AttentionAttrs>();
  if (!attrs.has_kv_length) return keys;
  return w.bind(cast(larger(smaller(w.input(attrs.kv_length_input(), {}), w.argument(keys)), 0), w.target.index_type),
                keys + 1);
}

void store_part_weights(GroupWriter& w, const Index& part, Value top, Value total) {
  const Dim end = w.shape().flatten(part) + w.input_shape(kValues)[-1];
  w.store_root(end + kTop, top);
  w.store_root(end + kTotal, total);
}

Scheduled schedule_attention_merge(const Graph& graph, const Group& group, const Target& target) {
  const Shape& shape = graph[*group.anchor].type.shape;
  const Dim size = shape[-1];
  Target wide = target;  // A CPU takes a whole head at once, so that it weighs each part once.
  if (!target.is_simt()) wide.lanes = std::max(target.lanes, static_cast<int>(std::gcd(size.offset(), kMostLanes)));

  GroupWriter w(graph, group, wide);
  const Dim most = w.input_shape(kParts)[-2];
  const Dim parts =
      w.bind(w.value(ceil_div(kv_length(w), w.input_node(kParts).attrs<AttentionAttrs>().part_keys)), most + 1);
  const Shape results = shape.with(-2, 1);
  w.form_teams(results, {most, 1});
  w.for_elements(results.drop_back(1), size, most, [&](const Index& row, const Dim& feature) {
    const auto at = [&](const Index& term, const Dim& column) {
      return w.input(kParts, row.with(-1, term[0]).append({column}));
    };
    const Var highest = w.k.var(w.number(-HUGE_VAL)), total = w.k.var(w.number(0)),
              sum = w.k.var(w.number(0), w.lanes());
    w.for_reduction({parts, 1}, [&](const Index& term) { highest.set(larger(highest, at(term, size + kTop))); });
    const Value top = w.reduce_team(highest.get(), [](Value a, Value b) { return larger(a, b); });
    w.for_reduction({parts, 1}, [&](const Index& term) {
      const Value weight = softmax_weight(at(term, size + kTop), top);
      total.set(fma(weight, at(term, size + kTotal), total));
      sum.set(fma(weight, at(term, feature), sum));
    });
    const Value whole_sum = w.reduce_team(sum.get(), std::plus<>()), whole = w.reduce_team(total.get(), std::plus<>());
    w.once_per_team([&] { w.output(row.append({feature}), weighted_mean(w, whole_sum, whole)); });
  });
  return w.finish("attention_merge");
}

}  // namespace rlxc
