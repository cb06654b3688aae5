// One query against one part of the keys, by a workgroup with a thread for each key.

#include <bit>
#include <cmath>

#include "compiler/schedule/common/attention.h"
#include "compiler/schedule/simt/simt.h"

namespace rlxc {
namespace {

Value score_of(GroupWriter& w, const Index& head, const Dim& key) {
  const Dim size = w.input_shape(kKeys)[-1];
  const Var sum = w.k.var(w.number(0), w.lanes_along(size));
  w.for_lanes(size, w.lanes_along(size), [&](const Dim& feature) {
    sum.set(fma(w.input(kQueries, head.append({0, feature})), w.input(kKeys, head.append({key, feature})), sum));
  });
  return apply_mask(reduce_lanes(sum.get(), std::plus<>()) * w.anchor().attrs<AttentionAttrs>().scale,
                    w.input(kMask, head.append({0, key})));
}

// Neighbouring threads take neighbouring features, and those that are left over share out the keys.
void sum_values(GroupWriter& w, const Index& head, const Dim& part, const Dim& count, const Buffer& weights) {
  const Dim size = w.input_shape(kValues)[-1];
  const int lanes = w.lanes_along(size);
  const Dim vectors = size / lanes;
  const int span = static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(vectors.offset()), w.threads()));
  const Team team{w.threads() / span, span};
  const Dim member = w.thread() / span;

  w.for_range(ceil_div(vectors, span), [&](const Dim& turn) {
    const Dim first = (turn * span + w.thread() % span) * lanes;
    const Var sum = w.k.var(w.number(0), lanes);
    w.with_vector(first, size, lanes, [&](const Dim& feature) {
      w.for_range(ceil_div(count - member, team.size), [&](const Dim& step) {
        const Dim offset = step * team.size + member;
        const Dim key = w.bounded(part * w.threads() + offset, w.input_shape(kValues)[-2]);
        sum.set(fma(w.load(weights, offset), w.input(kValues, head.append({key, feature})), sum));
      });
    });
    const Value total = w.reduce_among(sum.get(), team, std::plus<>());
    w.k.when(w.below(member, 1), [&] {
      w.with_vector(first, size, lanes,
                    [&](const Dim& feature) { w.store_root(w.shape().flatten(head.append({part, feature})), total); });
    });
  });
}

}  // namespace

Scheduled schedule_block_attention_parts(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group, target);
  const Team all{static_cast<int>(w.anchor().attrs<AttentionAttrs>().part_keys)};
  const Dim thread = w.use_threads(all.size);
  const Index head = w.shape().drop_back(2).unflatten(w.group(1, w.shape().drop_back(2).elements()));
  const Dim part = w.group(0, w.shape()[-2]), live = kv_length(w), first = part * all.size;
  const Buffer weights = w.k.shared("weights", DType::F32, all.size);

  w.k.when(w.below(first, live), [&] {
    const Dim count = w.bind(w.value(min(all.size, live - first)), all.size + 1);
    const auto own_score = [&] { return score_of(w, head, w.bounded(first + thread, w.input_shape(kKeys)[-2])); };
    const Value score = w.guarded(w.below(thread, count), own_score, w.number(-HUGE_VAL));
    const Value top = w.reduce_among(score, all, [](Value a, Value b) { return larger(a, b); });
    const Value weight = softmax_weight(score, top), total = w.reduce_among(weight, all, std::plus<>());
    w.store(weights, thread, weight);
    w.k.barrier();
    w.k.when(w.below(thread, 1), [&] { store_part_weights(w, head.append({part, 0}), top, total); });
    sum_values(w, head, part, count, weights);
  });
  return w.finish("attention_parts");
}

}  // namespace rlxc
