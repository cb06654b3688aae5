// One query against one split of the keys, and then the merge of the splits. Lanes run along the features, and the
// heads that share their keys and values go together, so that those are read once.

#include <cmath>
#include <numeric>

#include "compiler/schedule/common/attention.h"
#include "compiler/schedule/common/kv_splits.h"
#include "compiler/schedule/simd/tile.h"

namespace rlxc {
namespace {

constexpr int64_t kMostSharingHeads = 8, kSplitKeys = 64, kMostMergeLanes = 64;

int count_sharing_heads(GroupWriter& w) {
  const Dim all = w.shape().rank() < 3 ? 1 : find_sharing(w)[-1];
  int64_t heads = kMostSharingHeads;
  while (all % heads != 0) --heads;
  return static_cast<int>(heads);
}

class SplitTemplate {
 public:
  SplitTemplate(const Graph& graph, const Group& group, const Target& target, const KvSplits& splits)
      : w_(graph, group, target, {splits.outputs, splits.statistics}),
        splits_(splits),
        lanes_(target.lanes),
        sharing_(count_sharing_heads(w_)),
        scores_(w_.k.shared("scores", DType::F32, sharing_ * kSplitKeys)) {}

  Scheduled build() {
    const Shape heads = w_.shape().drop_back(2);
    // The splits that have keys come first, and neighbouring tasks go to one thread. So the heads vary fastest.
    const Dim first_head = w_.group(0, heads.elements() / sharing_) * sharing_;
    split_ = w_.group(1, splits_.count);
    head_ = heads.unflatten(first_head);
    next_head_ = heads.unflatten(w_.bind(w_.value(min(first_head + sharing_, heads.elements() - 1)), heads.elements()));

    key_rows_ = KeyRows(w_, head_);
    const Dim length = kv_length(w_, head_), first = split_ * kSplitKeys;
    w_.k.when(w_.below(first, length), [&] {
      count_ = w_.bind(w_.value(min(kSplitKeys, length - first)), kSplitKeys + 1);
      const Dim visible = w_.bind(select(stage_masks() > -HUGE_VAL, w_.value(count_), 0), kSplitKeys + 1);
      add_scores(visible);
      w_.for_range(sharing_, [&](const Dim& head) { weigh(head); });
      sum_values(visible);
    });
    return w_.finish("attention_splits");
  }

 private:
  Index index(const Dim& head, const Dim& row, const Dim& column) {
    return (sharing_ == 1 ? head_ : head_.with(-1, head_[-1] + head)).append({row, column});
  }
  Dim key(const Dim& offset) { return w_.bounded(split_ * kSplitKeys + offset, w_.input_shape(kKeys)[-2]); }
  Dim row_of(const Dim& offset) const { return key_rows_(split_ * kSplitKeys + offset); }

  // Zeros beyond the end of the row.
  Value features(size_t input, const Dim& head, const Dim& row, const Dim& feature) {
    const Dim size = w_.input_shape(input)[-1];
    const auto read = [&] { return w_.input(input, index(head, row, w_.bounded(feature, size))); };
    return w_.guarded(w_.below(feature, size), read, w_.number(0));
  }

  // Reduces what `element` gives for each vector of one head's keys, and its place among the scores.
  Value reduce_keys(const Dim& head, double initial, const WorkMapper::Combine& combine,
                    const std::function<Value(const Dim& offset, const Dim& place)>& element) {
    const Var partial = w_.k.var(w_.number(initial), lanes_);
    w_.for_lanes(count_, lanes_, [&](const Dim& offset) {
      partial.set(
          combine(partial.get(), w_.or_where_masked(element(offset, head * kSplitKeys + offset), w_.number(initial))));
    });
    return reduce_lanes(partial.get(), combine);
  }

  // Returns the highest.
  Value stage_masks() {
    const Var highest = w_.k.var(w_.number(-HUGE_VAL));
    w_.for_range(sharing_, [&](const Dim& head) {
      highest.set(reduce_keys(head, -HUGE_VAL, highest_mask, [&](const Dim& offset, const Dim& place) {
        const bool has_mask = w_.anchor().attrs<AttentionAttrs>().has_mask;
        const Value mask = has_mask ? w_.input(kMask, index(head, 0, key(offset))) : w_.number(0);
        w_.store(scores_, place, mask);
        return highest_mask(highest.get(), mask);
      }));
    });
    return highest.get();
  }

  void add_scores(const Dim& count) {
    const int64_t size = w_.input_shape(kKeys)[-1].offset();
    w_.for_range(count, [&](const Dim& offset) {
      // A split is too short for the processor to learn its stream, so each pass asks for the rows of the next.
      w_.prefetch_row(kValues, head_.append({row_of(offset), 0}));
      std::vector<Value> dots(sharing_, w_.number(0));
      w_.with_lanes(lanes_, [&](const Dim& lane) {
        for (int64_t first = 0; first < size; first += lanes_) {
          const Value vector = features(kKeys, 0, row_of(offset), first + lane);
          for (int head = 0; head < sharing_; ++head) {
            dots[head] = fma(features(kQueries, head, 0, first + lane), vector, dots[head]);
          }
        }
      });
      for (int head = 0; head < sharing_; ++head) {
        const Dim place = head * kSplitKeys + offset;
        const Value score = reduce_lanes(dots[head], std::plus<>()) * w_.anchor().attrs<AttentionAttrs>().scale;
        w_.store(scores_, place, apply_mask(apply_soft_cap(w_, score), w_.load(scores_, place)));
      }
    });
  }

  void weigh(const Dim& head) {
    const auto higher = [](Value a, Value b) { return larger(a, b); };
    const Value row_max =
        reduce_keys(head, -HUGE_VAL, higher, [&](auto&, const Dim& place) { return w_.load(scores_, place); });
    const Value row_sum = reduce_keys(head, 0, std::plus<>(), [&](auto&, const Dim& place) {
      const Value weight = softmax_weight(w_.load(scores_, place), row_max);
      w_.store(scores_, place, weight);
      return weight;
    });
    w_.write(splits_.statistics, index(head, 0, split_).append({int64_t{KvSplits::kRowMax}}), row_max);
    w_.write(splits_.statistics, index(head, 0, split_).append({int64_t{KvSplits::kRowSum}}), row_sum);
  }

  void sum_values(const Dim& count) {
    const Dim size = w_.input_shape(kValues)[-1], all = ceil_div(size, lanes_);
    int vectors = w_.target.vector_registers * 3 / 4 / sharing_;
    while (all % vectors != 0) --vectors;

    w_.for_range(all / vectors, [&](const Dim& position) {
      const auto first = [&](int vector) { return (position * vectors + vector) * lanes_; };
      std::optional<Tile> tile;
      w_.with_lanes(lanes_, [&](const Dim& lane) {
        tile.emplace(w_, TileShape{sharing_, vectors}, [&](int, int) { return w_.number(0); });
        w_.for_range(count, [&](const Dim& offset) {
          w_.prefetch_row(kKeys, next_head_.append({row_of(offset), 0}));
          tile->add_product([&](int head) { return w_.load(scores_, head * kSplitKeys + offset); },
                            [&](int vector) { return features(kValues, 0, row_of(offset), first(vector) + lane); });
        });
      });
      tile->for_accumulators([&](int head, int vector) {
        w_.with_vector(first(vector), size, lanes_, [&](const Dim& feature) {
          w_.write(splits_.outputs, index(head, 0, split_).append({feature}), tile->accumulator(head, vector).get());
        });
      });
    });
  }

  GroupWriter w_;
  const KvSplits& splits_;
  int lanes_, sharing_;
  Buffer scores_;  // For each head and key: its mask, then its score, then its weight.
  Index head_, next_head_;
  KeyRows key_rows_;
  Dim split_, count_;
};

Scheduled schedule_merge(const Graph& graph, const Group& group, const Target& target, const KvSplits& splits) {
  const Shape& shape = graph[*group.anchor].type.shape;
  Target wide = target;  // It takes a whole head at once, so that it weighs each split once.
  wide.lanes = std::max(target.lanes, static_cast<int>(std::gcd(shape[-1].offset(), kMostMergeLanes)));

  GroupWriter w(graph, group, wide);
  w.for_elements(shape.drop_back(1).with(-1, 1), shape[-1], splits.count, [&](const Index& row, const Dim& feature) {
    const Dim used = w.bind(w.value(ceil_div(kv_length(w, row), kSplitKeys)), splits.count + 1);
    const auto statistic = [&](const Dim& split, int64_t which) {
      return w.read(splits.statistics, row.append({split, which}));
    };
    const Var row_max = w.k.var(w.number(-HUGE_VAL)), row_sum = w.k.var(w.number(0)),
              accumulator = w.k.var(w.number(0), w.lanes());
    w.for_range(used, [&](const Dim& split) { row_max.set(larger(row_max, statistic(split, KvSplits::kRowMax))); });
    w.for_range(used, [&](const Dim& split) {
      const Value weight = softmax_weight(statistic(split, KvSplits::kRowMax), row_max.get());
      row_sum.set(fma(weight, statistic(split, KvSplits::kRowSum), row_sum));
      accumulator.set(fma(weight, w.read(splits.outputs, row.append({split, feature})), accumulator));
    });
    const Value sum = accumulator.get();
    w.output(row.append({feature}), weighted_mean(w, sum, with_sink(w, row, row_max.get(), row_sum.get())));
  });
  return w.finish("attention_merge");
}

}  // namespace

Variant schedule_decode_attention(const Graph& graph, const Group& group, const Target& target) {
  const Node& node = graph[*group.anchor];
  Variant variant;
  const KvSplits splits(variant, node.type.shape, ceil_div(graph[node.inputs[kKeys]].type.shape[-2], kSplitKeys));
  variant.add_launch(SplitTemplate(graph, group, target, splits).build());
  variant.add_launch(schedule_merge(graph, group, target, splits));
  return variant;
}

}  // namespace rlxc
