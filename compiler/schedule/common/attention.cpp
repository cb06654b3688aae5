#include "compiler/schedule/common/attention.h"

#include <algorithm>

namespace rlxc {
namespace {

bool is_shared(GroupWriter& w, AttentionInput input, int axis, int64_t neighbours) {
  const Shape shape = w.shape().drop_back(2).append(w.input_shape(input).take_back(2));
  Index index;
  for (const Dim& extent : shape.with(axis, shape[axis] / neighbours)) index.push_back(w.any_index(extent));
  const Dim neighbour = w.any_index(neighbours);
  const Index source = w.behind_views(input, index.with(axis, index[axis] * neighbours + neighbour)).second;
  return std::ranges::all_of(source, [&](const Dim& at) { return recombine(at).stride_of(neighbour) == 0; });
}

Value count_for(GroupWriter& w, size_t input, const Index& head) {
  return w.input(input, head.slice(0, w.input_shape(input).rank()));
}

bool counts_by_sequence(const GroupWriter& w) {
  const auto& attrs = w.anchor().attrs<AttentionAttrs>();
  for (size_t input = attrs.kv_length_input(); input < attrs.sinks_input(); ++input) {
    if (w.input_shape(input).rank() > 0) return true;
  }
  return false;
}

}  // namespace

Dim kv_length(GroupWriter& w, const Index& head) {
  const Dim& keys = w.input_shape(kKeys)[-2];
  const auto& attrs = w.anchor().attrs<AttentionAttrs>();
  if (!attrs.has_kv_length) return keys;
  return w.bind(
      cast(larger(smaller(count_for(w, attrs.kv_length_input(), head), w.argument(keys)), 0), w.target.index_type),
      keys + 1);
}

KeyRows::KeyRows(GroupWriter& w, const Index& head) : w_(&w) {
  const Dim& rows = w.input_shape(kKeys)[-2];
  const auto& attrs = w.anchor().attrs<AttentionAttrs>();
  if (!attrs.has_kv_start) return;
  const Value start = larger(smaller(count_for(w, attrs.kv_start_input(), head), w.argument(rows - 1)), 0);
  start_ = w.bind(cast(start, w.target.index_type), rows);
}

Dim KeyRows::operator()(const Dim& key) const {
  const Dim& rows = w_->input_shape(kKeys)[-2];
  return start_ == 0 ? w_->bounded(key, rows) : w_->wrapped(start_ + key, rows);
}

// A sink far above the scores makes the sum infinite, and so the result 0, as it should be.
Value with_sink(GroupWriter& w, const Index& query, Value row_max, Value row_sum) {
  const auto& attrs = w.anchor().attrs<AttentionAttrs>();
  if (!attrs.has_sinks) return row_sum;
  const Value sink = w.input(attrs.sinks_input(), query.append({0}));
  const Value weight = w.k.call("exp", DType::F32, {sink - softmax_shift(row_max)});
  return row_sum + select(equal(row_max, -HUGE_VAL) & (sink > -HUGE_VAL), 1.0, weight);
}

Shape find_sharing(GroupWriter& w) {
  constexpr int64_t kMostSharing = 128;
  Shape sharing;
  for (int64_t room = kMostSharing; const Dim& extent : w.shape().drop_back(2)) {
    const int axis = sharing.rank();
    const bool may_share = extent.is_constant() && (axis > 0 || !counts_by_sequence(w));
    int64_t count = may_share ? std::clamp<int64_t>(extent.offset(), 1, room) : 1;
    while (count > 1 &&
           !(extent % count == 0 && is_shared(w, kKeys, axis, count) && is_shared(w, kValues, axis, count))) {
      --count;
    }
    sharing.push_back(count);
    room /= count;
  }
  return sharing;
}

bool may_decode(const Graph& graph, const Node& attention) {
  const Shape &result = attention.type.shape, &keys = graph[attention.inputs[kKeys]].type.shape;
  return keys[-2] != result[-2] && keys[-1] != 0 && result[-1] != 0;
}

}  // namespace rlxc
