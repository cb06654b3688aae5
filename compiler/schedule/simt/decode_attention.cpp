#include "compiler/schedule/simt/decode_attention.h"

#include <algorithm>
#include <numbers>

#include "compiler/schedule/common/pages.h"

namespace rlxc {
namespace {

using Decode = DecodeAttentionSchedule;

constexpr int kMergeThreads = 64;  // Few, so that many processors share the reading.

// One row's softmax over some of the keys.
struct PartialSoftmax {
  Value row_max, row_sum, accumulators;
  Value counts = {};  // If set and false, this one only repeats another.
};

PartialSoftmax merge_partials(const std::vector<PartialSoftmax>& partials) {
  PartialSoftmax whole{partials[0].row_max, {}, {}};
  for (const PartialSoftmax& partial : partials) whole.row_max = larger(whole.row_max, partial.row_max);
  const auto add = [](Value weight, Value x, Value sum) { return sum ? fma(weight, x, sum) : weight * x; };
  for (const auto& [row_max, row_sum, accumulators, counts] : partials) {
    Value weight = fast_softmax_weight(row_max, whole.row_max);
    if (counts) weight = select(counts, weight, 0.0);
    whole.row_sum = add(weight, row_sum, whole.row_sum);
    whole.accumulators = add(weight, accumulators, whole.accumulators);
  }
  return whole;
}

// Whether the group computes it from settings alone, which no launch writes.
bool comes_from_settings(const GroupWriter& w, NodeId id) {
  const Node& node = w.graph()[id];
  if (!w.computes(id)) return node.op == OpKind::Setting;
  return std::ranges::all_of(node.inputs, [&](NodeId input) { return comes_from_settings(w, input); });
}

bool is_kv_length_settled(const GroupWriter& w) {
  const auto& attrs = w.anchor().attrs<AttentionAttrs>();
  return !attrs.has_kv_length || comes_from_settings(w, w.anchor().inputs[attrs.kv_length_input()]);
}

// Lets the next launch start, and waits for the previous one as late as it can: after `early`, if that is possible.
Dim await_with_kv_length(GroupWriter& w, const Index& head, const std::function<void(const Dim& kv_length)>& early) {
  const bool is_settled = is_kv_length_settled(w);
  w.k.launch_dependents();
  if (!is_settled) w.k.await_previous();
  Dim length = w.k.settled([&] { return kv_length(w, head); }, is_settled);
  early(length);
  if (is_settled) w.k.await_previous();
  return length;
}

// Whole steps, so that only the last split ends within one.
Dim keys_per_split(GroupWriter& w, const Dim& length, const Dim& splits) {
  const Dim steps = max(ceil_div(length, splits * Decode::kStepKeys), Decode::kFewestSplitKeys / Decode::kStepKeys);
  return w.bind(w.value(steps), INT32_MAX / Decode::kStepKeys / splits.offset()) * Decode::kStepKeys;
}

}  // namespace

Value fast_softmax_weight(Value score, Value row_max) {
  constexpr double kVanishes = -200;  // A shader's exp2 need not take infinities, nor keep a NaN.
  const Value exponent = (score - softmax_shift(row_max)) * std::numbers::log2e;
  return select(equal(exponent, exponent), unary(Opcode::Exp2, larger(exponent, kVanishes)), exponent);
}

int features_per_load(GroupWriter& w, AttentionInput input) {
  constexpr int kHalves = kWidestAccess / 2;
  const Shape& shape = w.input_shape(input);
  int lanes = w.lanes_along(shape[-1]);
  if (shape[-1] % kHalves != 0) return lanes;
  Index index;
  for (const Dim& extent : shape.with(-1, shape[-1] / kHalves)) index.push_back(w.any_index(extent));
  w.with_lanes(kHalves, [&](const Dim& lane) {
    const auto place = w.locate(input, index.with(-1, index[-1] * kHalves + lane));
    if (place && is_half(place->buffer.dtype) && w.is_aligned_vector(place->offset)) lanes = kHalves;
  });
  return lanes;
}

DecodeAttention::DecodeAttention(const Graph& graph, const Group& group, const Target& target, const Decode& schedule,
                                 const KvSplits& splits)
    : w_(graph, group, target, {splits.outputs, splits.statistics}),
      schedule_(schedule),
      shared_(w_.k.shared("workers", DType::F32, int64_t{schedule.workers} * schedule.worker_words)),
      splits_(splits),
      all_rows_(Shape{w_.shape()[-2]}.append(schedule.sharing)) {}

Scheduled DecodeAttention::build() {
  const Dim thread = w_.use_threads(schedule_.workers * schedule_.team);
  worker_ = thread / schedule_.team;
  member_ = thread % schedule_.team;
  Shape kv_heads = w_.shape().drop_back(2);
  for (int axis = 0; axis < kv_heads.rank(); ++axis) kv_heads[axis] = kv_heads[axis] / schedule_.sharing[axis];
  first_head_ = kv_heads.unflatten(w_.group(0, kv_heads.elements()));
  for (int axis = 0; axis < kv_heads.rank(); ++axis) first_head_[axis] = first_head_[axis] * schedule_.sharing[axis];
  split_ = w_.group(1, splits_.count);
  first_row_ = w_.group(2, ceil_div(all_rows_.elements(), schedule_.rows)) * schedule_.rows;

  // A ring's new keys may land on any row, so none is fetched early.
  const bool is_ring = w_.anchor().attrs<AttentionAttrs>().has_kv_start;
  await_with_kv_length(w_, first_head_, [&](const Dim& length) {
    const Dim share = keys_per_split(w_, length, splits_.count);
    first_key_ = split_ * share;
    end_key_ = w_.bind(w_.value(min(first_key_ + share, length)), w_.input_shape(kKeys)[-2] + 1);
    if (is_ring) return;
    key_rows_ = KeyRows(w_, first_head_);
    if (!w_.target.has_dependent_launch || !is_kv_length_settled(w_)) return;
    w_.k.settled([&] {
      old_keys_ = count_old_keys(kKeys);
      old_keys_ = min(old_keys_, count_old_keys(kValues));
      if (old_keys_ != 0) prefetch();
    });
  });
  if (is_ring) key_rows_ = KeyRows(w_, first_head_);
  // The first split works even without keys, so that the merge always has one to read.
  w_.k.when(w_.below(first_key_, max(end_key_, 1)), [&] {
    attend();
    w_.k.barrier();
    merge_workers();
  });
  return w_.finish("attention_splits");
}

// An update leaves the rows before its position as an earlier run wrote them.
Dim DecodeAttention::count_old_keys(AttentionInput input) {
  const Graph& graph = w_.graph();
  const Dim key = w_.any_index(w_.input_shape(input)[-2]);
  const auto [id, index] = w_.behind_views(input, key_index(key, w_.any_index(w_.input_shape(input)[-1])));
  const bool is_paged = w_.computes(id) && graph[id].op == OpKind::Paged;
  const Node& update = graph[is_paged ? graph[id].inputs[0] : id];
  const auto is_setting = [&](NodeId input) { return graph[input].op == OpKind::Setting; };
  if (update.op != OpKind::Update || !std::all_of(update.inputs.begin() + 2, update.inputs.end(), is_setting)) return 0;
  const UpdateAttrs& attrs = update.attrs<UpdateAttrs>();
  if (attrs.wraps || attrs.is_paged != is_paged || recombine(index[attrs.axis]) != key) return 0;
  if (is_paged && (graph[id].inputs[1] != update.inputs[3] || graph[id].attrs<AxisAttrs>().axis != attrs.axis))
    return 0;
  return update_row(w_, update, index.with(attrs.axis, 0));
}

Index DecodeAttention::query_index(const Dim& row) {
  const Index at = all_rows_.unflatten(w_.clamped(first_row_ + row, all_rows_.elements()));
  Index index = first_head_;
  for (int axis = 0; axis < index.rank(); ++axis) index[axis] = index[axis] + at[axis + 1];
  return index.append({at[0]});
}

Index DecodeAttention::key_index(const Dim& key, const Dim& feature) {
  return first_head_.append({key_rows_(key), feature});
}

Value DecodeAttention::score(Value dot, const Index& query, const Dim& key) {
  const auto& attrs = w_.anchor().attrs<AttentionAttrs>();
  Value x = apply_soft_cap(w_, dot * attrs.scale);
  if (attrs.has_mask) x = apply_mask(x, w_.input(kMask, query.append({w_.clamped(key, end_key_)})));
  return select(w_.below(key, end_key_), x, -HUGE_VAL);
}

Dim DecodeAttention::partial_at(const Dim& worker, const Dim& row) const {
  return worker * schedule_.worker_words + row * Decode::partial_stride(w_.shape()[-1]);
}

void DecodeAttention::store_statistics(const Dim& row, Value row_max, Value row_sum) {
  shared_.store(w_.value(partial_at(worker_, row + 1) - KvSplits::kStatistics), vector_of({row_max, row_sum}), 2);
}

void DecodeAttention::merge_workers() {
  const int lanes = w_.lanes_along(w_.shape()[-1]);
  const Dim vectors = w_.shape()[-1] / lanes, rows = min(schedule_.rows, all_rows_.elements() - first_row_);
  w_.for_range(ceil_div(rows * vectors - w_.thread(), w_.threads()), [&](const Dim& turn) {
    const Dim task = w_.bind(w_.value(turn * w_.threads() + w_.thread()), schedule_.rows * vectors);
    const Dim row = task / vectors, first_feature = task % vectors * lanes;
    std::vector<PartialSoftmax> partials;
    for (int worker = 0; worker < schedule_.workers; ++worker) {
      const Value statistics = shared_.load(w_.value(partial_at(worker, row + 1) - KvSplits::kStatistics), 2);
      partials.push_back({lane_of(statistics, KvSplits::kRowMax), lane_of(statistics, KvSplits::kRowSum),
                          shared_.load(w_.value(partial_at(worker, row) + first_feature), lanes)});
    }
    const PartialSoftmax whole = merge_partials(partials);
    const Index place = query_index(row).append({split_});
    w_.with_lanes(lanes, [&](const Dim& lane) {
      w_.write(splits_.outputs, place.append({first_feature + lane}), whole.accumulators);
    });
    w_.k.when(w_.below(first_feature, 1), [&] {
      w_.with_lanes(KvSplits::kStatistics, [&](const Dim& lane) {
        w_.write(splits_.statistics, place.append({lane}), vector_of({whole.row_max, whole.row_sum}));
      });
    });
  });
}

// A thread takes one vector of a head's features, and neighbouring threads take neighbouring vectors. It issues all its
// loads before it uses any, so that it waits for memory once. Masks would cost it that, since ptxas runs out of
// predicates, so in place of a split without keys it reads the first again.
Scheduled schedule_decode_merge(const Graph& graph, const Group& group, const Target& target, const KvSplits& splits) {
  GroupWriter w(graph, group, target);
  const int lanes = w.lanes_along(w.shape()[-1]);
  const Shape tasks = w.shape().with(-1, w.shape()[-1] / lanes);
  const Dim thread = w.use_threads(std::max(kMergeThreads, target.subgroup_size));
  const Dim number = w.group(0, ceil_div(tasks.elements(), w.threads())) * w.threads() + thread;
  const Index task = tasks.unflatten(w.clamped(number, tasks.elements())), row = task.drop_back(1);
  const Dim length = await_with_kv_length(w, row, [](const Dim& /*length*/) {});
  const Dim share = keys_per_split(w, length, splits.count);

  const auto has_keys = [&](int split) { return split == 0 ? Value() : w.below(split * share, length); };
  const auto load = [&](const Workspace& from, int split, const Dim& column, int count) {
    const Value counts = has_keys(split);
    const Dim source = counts ? w.bind(select(counts, w.value(split), 0), splits.count) : 0;
    return w.buffer(from).load(w.value(from.type.shape.flatten(row.append({source, column}))), count);
  };
  std::vector<PartialSoftmax> partials(splits.count.offset());
  for (int split = 0; PartialSoftmax & partial : partials) {
    partial.counts = has_keys(split);
    partial.accumulators = load(splits.outputs, split++, task[-1] * lanes, lanes);
  }
  // Every use needs the statistics. They come last, and the barrier keeps ptxas from moving other loads behind them.
  if (target.has_dependent_launch) w.k.barrier(Ordering::Subgroup);
  for (int split = 0; PartialSoftmax & partial : partials) {
    const Value statistics = load(splits.statistics, split++, 0, KvSplits::kStatistics);
    partial.row_max = lane_of(statistics, KvSplits::kRowMax);
    partial.row_sum = lane_of(statistics, KvSplits::kRowSum);
  }
  const PartialSoftmax whole = merge_partials(partials);
  const Value row_sum = with_sink(w, row, whole.row_max, whole.row_sum);
  w.storing_where(w.below(number, tasks.elements()), [&] {
    w.with_lanes(lanes, [&](const Dim& lane) {
      w.output(row.append({task[-1] * lanes + lane}), weighted_mean(w, whole.accumulators, row_sum));
    });
  });
  return w.finish("attention_merge");
}

}  // namespace rlxc
