// Decode attention's pass over a 16-bit cache, with matrix instructions in the lane map of mapped_mma.cpp. A warp takes
// 16 keys a step, through a ring of its own in shared memory, so the loop has no barrier among warps.
//
// Queries and weights are f32, and an instruction takes halves. But it has 16 rows, and only 8 are needed. So row r
// holds a number rounded to 16 bits, row r + 8 holds what that left over, and their results are added.

#include <array>
#include <numbers>

#include "compiler/schedule/simt/decode_attention.h"

namespace rlxc {
namespace {

class MatrixDecode : public DecodeAttention {
 public:
  using DecodeAttention::DecodeAttention;

 private:
  static constexpr int kWarp = DecodeAttentionSchedule::kWarp, kStepKeys = DecodeAttentionSchedule::kStepKeys;
  static constexpr int kChunk = 8, kChunkWords = 4;  // In one access of 16 bytes.
  static constexpr int kMmaK = 16, kMmaN = 8;
  // f16 is narrow, so operands are scaled until the largest is about 2 to this power.
  static constexpr int kF16Exponent = 14;

  int features(AttentionInput input) const { return static_cast<int>(w_.input_shape(input)[-1].offset()); }
  DType dtype(AttentionInput input) const { return w_.input_node(input).type.dtype; }
  int stride(AttentionInput input) const { return DecodeAttentionSchedule::half_row_stride(features(input)); }
  Dim row() const { return member_ / 4; }
  Dim first_column() const { return member_ % 4 * 2; }  // Of the two that this thread holds in each block of results.

  Dim first_key_of(const Dim& turn) const { return first_key_ + (turn * schedule_.workers + worker_) * kStepKeys; }
  Dim tile_at(const Dim& slot, AttentionInput input) const {
    return worker_ * schedule_.worker_words + slot * kStepKeys * (stride(kKeys) + stride(kValues)) +
           (input == kValues ? kStepKeys * stride(kKeys) : 0);
  }

  // Keys past the end become zeros, and are not read.
  void fetch(const Dim& turn, const Dim& slot) {
    for (const AttentionInput input : {kKeys, kValues}) {
      const int per_key = features(input) / kChunk;
      for (int first = 0; first < kStepKeys * per_key; first += kWarp) {
        const Dim key = (first + member_) / per_key, chunk = (first + member_) % per_key;
        const auto [from, offset] = *w_.locate(input, key_index(first_key_of(turn) + key, chunk * kChunk));
        const Value to = w_.value(tile_at(slot, input) + key * stride(input) + chunk * kChunkWords);
        const Value at = w_.value(offset);
        shared_.copy_async(to, from, at, kChunk, w_.below(key, end_key_ - first_key_of(turn)));
      }
    }
  }

  Value has_keys(const Dim& turn) { return w_.below(first_key_of(turn), end_key_); }
  Value is_old(const Dim& turn) { return w_.below(first_key_of(turn) + kStepKeys - 1, old_keys_); }

  void prefetch() override {
    w_.for_range(schedule_.slots, [&](const Dim& slot) {
      const Value is_wanted = has_keys(slot);
      w_.k.when(is_wanted & is_old(slot), [&] { fetch(slot, slot); });
    });
  }

  // An A operand, from the two pairs of a row's f32s that this thread holds.
  static Value split_in_halves(const std::array<Value, 2>& pairs, DType half) {
    std::vector<Value> words;
    for (const Value pair : pairs) {
      const Value rounded = words.emplace_back(pack_halves(pair, half));
      words.push_back(pack_halves(pair - unpack_halves(rounded, half), half));
    }
    return vector_of(words);
  }
  static Value join_halves(Value sums, int column) {
    const Value rounded = lane_of(sums, column);
    return rounded + lane_of(sums, column + 2);
  }
  static Value b_operand(Value matrices, int which) {
    return vector_of({lane_of(matrices, 2 * which), lane_of(matrices, 2 * which + 1)});
  }
  Value zeros() { return w_.k.literal({DType::F32, 4}, 0); }
  Value across_row(Value x, const WorkMapper::Combine& combine) { return w_.reduce_among(x, {4}, combine); }
  static Value highest(Value a, Value b) { return larger(a, b); }

  // Scales by a power of two, which rounds nothing.
  void fit_f16(std::vector<Value>& pairs) {
    constexpr int kMantissaBits = 23, kExponentMask = 0xff << kMantissaBits, kOne = 127 << kMantissaBits;
    Value exponent = w_.k.constant(DType::I32, (kF16Exponent + 1) << kMantissaBits);
    for (const Value pair : pairs) exponent = larger(exponent, bitcast(pair, DType::I32) & kExponentMask);
    exponent = across_row(reduce_lanes(exponent, highest), highest) - (kF16Exponent << kMantissaBits);
    query_scale_ = bitcast(exponent, DType::F32);
    const Value inverse = bitcast(2 * kOne - exponent, DType::F32);
    for (Value& pair : pairs) pair = pair * inverse;
  }

  void load_queries() {
    query_ = query_index(row());
    std::vector<Value> pairs;
    w_.with_lanes(2, [&](const Dim& lane) {
      for (int first = 0; first < features(kQueries); first += kMmaK / 2) {
        const Value pair = w_.input(kQueries, query_.append({first + first_column() + lane}));
        pairs.push_back(pair.type.lanes == 2 ? pair : vector_of({pair, pair}));
      }
    });
    if (dtype(kKeys) == DType::F16) fit_f16(pairs);
    for (size_t i = 0; i < pairs.size(); i += 2) {
      queries_.push_back(split_in_halves({pairs[i], pairs[i + 1]}, dtype(kKeys)));
    }
  }

  // This thread's four: two neighbouring keys in each half of the step.
  std::vector<Value> find_scores(const Dim& turn, const Dim& slot) {
    const Dim start = tile_at(slot, kKeys) + (member_ / 16 * 8 + member_ % 8) * stride(kKeys);
    std::array dots = {zeros(), zeros()};
    for (int i = 0; i < std::ssize(queries_); ++i) {
      const Value keys = shared_.load_matrices(w_.value(start + (2 * i + member_ / 8 % 2) * kChunkWords));
      for (int j = 0; j < 2; ++j) dots[j] = multiply_matrices(queries_[i], b_operand(keys, j), dots[j], dtype(kKeys));
    }
    std::vector<Value> scores;
    for (int i = 0; i < 4; ++i) {
      const Value dot = join_halves(dots[i / 2], i % 2);
      const Dim key = first_key_of(turn) + i / 2 * kMmaN + first_column() + i % 2;
      scores.push_back(score(query_scale_ ? dot * query_scale_ : dot, query_, key));
    }
    return scores;
  }

  double weight_scale() const { return dtype(kValues) == DType::F16 ? 1 << kF16Exponent : 1; }

  void add_step(const Dim& turn, const Dim& slot, const Var& row_max, const Var& row_sum) {
    std::vector<Value> scores = find_scores(turn, slot);
    Value new_max = row_max.get();
    for (const Value x : scores) new_max = larger(new_max, x);
    new_max = across_row(new_max, highest);
    const Value shift = softmax_shift(new_max);
    const auto weight_of = [&](Value x) { return unary(Opcode::Exp2, (x - shift) * std::numbers::log2e); };
    const Value shrink = weight_of(row_max.get());
    row_max.set(new_max);

    Value sum = row_sum * shrink;
    for (Value& x : scores) {
      x = weight_of(x);
      sum = sum + x;
    }
    row_sum.set(sum);
    const Value weights = split_in_halves(
        {vector_of({scores[0], scores[1]}) * weight_scale(), vector_of({scores[2], scores[3]}) * weight_scale()},
        dtype(kValues));

    const Dim start = tile_at(slot, kValues) + member_ % 16 * stride(kValues);
    Value values;
    for (int j = 0; j < std::ssize(accumulators_); ++j) {
      if (j % 2 == 0) values = shared_.load_matrices(w_.value(start + (j + member_ / 16) * kChunkWords), true);
      const Value before = accumulators_[j] * shrink;
      accumulators_[j].set(multiply_matrices(weights, b_operand(values, j % 2), before, dtype(kValues)));
    }
  }

  void attend() override {
    w_.for_range(schedule_.slots, [&](const Dim& slot) {
      const Value is_wanted = has_keys(slot);
      w_.k.when(old_keys_ == 0 ? is_wanted : is_wanted & ~is_old(slot), [&] { fetch(slot, slot); });
      w_.k.commit_copies();
    });
    load_queries();
    const Var row_max = w_.k.var(w_.number(-HUGE_VAL)), row_sum = w_.k.var(w_.number(0));
    for (int first = 0; first < features(kValues); first += kMmaN) accumulators_.push_back(w_.k.var(w_.number(0), 4));

    w_.for_range(ceil_div(end_key_ - first_key_of(0), schedule_.workers * kStepKeys), [&](const Dim& turn) {
      const Dim slot = turn % schedule_.slots;
      w_.k.await_copies(schedule_.slots - 1);
      w_.k.barrier(Ordering::Subgroup);
      add_step(turn, slot, row_max, row_sum);
      w_.k.barrier(Ordering::Subgroup);
      w_.k.when(has_keys(turn + schedule_.slots), [&] { fetch(turn + schedule_.slots, slot); });
      w_.k.commit_copies();
    });

    // Every copy has been used, so the ring is free for the results.
    const Value whole_sum = across_row(row_sum.get(), std::plus<>());
    w_.k.when(w_.below(row(), schedule_.rows), [&] {
      for (int j = 0; j < std::ssize(accumulators_); ++j) {
        const Value sums = accumulators_[j].get();
        const Value pair = vector_of({join_halves(sums, 0), join_halves(sums, 1)}) * (1 / weight_scale());
        shared_.store(w_.value(partial_at(worker_, row()) + j * kMmaN + first_column()), pair, 2);
      }
      w_.k.when(w_.below(first_column(), 1), [&] { store_statistics(row(), row_max.get(), whole_sum); });
    });
  }

  Index query_;
  std::vector<Value> queries_;  // An A operand for each 16 features.
  Value query_scale_;           // What they were divided by, if anything.
  std::vector<Var> accumulators_;
};

}  // namespace

Scheduled schedule_decode_with_matrices(const Graph& graph, const Group& group, const Target& target,
                                        const DecodeAttentionSchedule& schedule, const KvSplits& splits) {
  return MatrixDecode(graph, group, target, schedule, splits).build();
}

}  // namespace rlxc
