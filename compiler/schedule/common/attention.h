#pragma once

// The arithmetic of a running softmax, on which the two families of attention schedules must agree.

#include <cmath>

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// Beside a score above this, one that is masked has a weight of exactly 0.
constexpr double kUnmasked = kMasked / 10;

// For a score that has been scaled, and not yet masked.
inline Value apply_soft_cap(const GroupWriter& w, Value score) {
  const double cap = w.anchor().attrs<AttentionAttrs>().soft_cap;
  return cap == 0 ? score : score.builder->call("tanh", DType::F32, {score * (1 / cap)}) * cap;
}

// From the gradient of a capped score, that of the score.
inline Value through_soft_cap(const GroupWriter& w, Value gradient, Value capped) {
  const double cap = w.anchor().attrs<AttentionAttrs>().soft_cap;
  if (cap == 0) return gradient;
  const Value ratio = capped * (1 / cap);
  return gradient * fma(-ratio, ratio, 1);
}

inline Value apply_mask(Value score, Value mask) { return select(mask <= kMasked, mask, score + mask); }

// A NaN hides nothing.
inline Value highest_mask(Value so_far, Value mask) { return larger(so_far, select(equal(mask, mask), mask, 0.0)); }

// Whether keys whose masks reach only `highest` can change a query whose scores have reached `row_max`.
inline Value mask_matters(Value highest, Value row_max) {
  return (highest > kMasked) | ((highest > -HUGE_VAL) & (row_max < kUnmasked));
}

// What to subtract from scores. It is never -inf, since -inf minus -inf would be NaN.
inline Value softmax_shift(Value row_max) { return select(row_max > -HUGE_VAL, row_max, 0.0); }

inline Value softmax_weight(Value score, Value row_max) {
  return score.builder->call("exp_nonpositive", DType::F32, {score - softmax_shift(row_max)});
}

// How many of a head's keys exist. The others may hold anything, and are never read.
Dim kv_length(GroupWriter& w, const Index& head);

// Where in the keys and values a key lies: in a ring, the first is not in row 0. The mask counts keys.
class KeyRows {
 public:
  KeyRows() = default;
  KeyRows(GroupWriter& w, const Index& head);  // It reads kv_start.

  Dim operator()(const Dim& key) const;

 private:
  GroupWriter* w_ = nullptr;
  Dim start_;
};

// A query's sum of weights, with that of its sink if it has one. `query` is its index up to the features.
Value with_sink(GroupWriter& w, const Index& query, Value row_max, Value row_sum);

// Whether it may have a few queries for many keys. Self-attention without a cache does not.
bool may_decode(const Graph& graph, const Node& attention);

// For each batch axis: how many neighbours along it read the same keys and values, by broadcasting or through views.
Shape find_sharing(GroupWriter& w);

// Whether a row whose weights have this sum gives their mean, and not zeros.
inline Value has_mean(GroupWriter& w, Value row_sum) {
  const auto& attrs = w.anchor().attrs<AttentionAttrs>();
  return !attrs.zero_empty_rows ? w.below(0, w.input_shape(kKeys)[-2])
         : attrs.keeps_nan      ? ~equal(row_sum, 0)
                                : row_sum > 0;
}

inline Value weighted_mean(GroupWriter& w, Value sum, Value row_sum) {
  return select(has_mean(w, row_sum), sum * (1 / row_sum), 0.0);
}

}  // namespace rlxc
