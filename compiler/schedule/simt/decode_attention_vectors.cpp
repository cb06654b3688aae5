// Decode attention's pass over any cache, with plain loads and FMAs. A team of threads shares each key: neighbours read
// neighbouring features, add up their parts of each score, and keep the accumulators of their own features.

#include <algorithm>
#include <bit>

#include "compiler/schedule/simt/decode_attention.h"

namespace rlxc {
namespace {

class VectorDecode : public DecodeAttention {
 public:
  using DecodeAttention::DecodeAttention;

 private:
  // They bound the registers that one step takes.
  static constexpr int kMostLoadedWords = 64, kMostScores = 32;

  using Features = std::vector<Value>;  // This thread's, as scalars.
  struct Row {
    Index query;
    Features features;
    Var row_max, row_sum;
    std::vector<Var> accumulators;
  };

  // Calls `body` with the first feature of each of this thread's loads. The last may lie past the end.
  void for_loads(AttentionInput input, const std::function<void(const Dim& first)>& body) {
    const int lanes = lanes_[input];
    for (int first = 0; first < w_.input_shape(input)[-1].offset(); first += schedule_.team * lanes) {
      body(first + member_ * lanes);
    }
  }

  int count_features(AttentionInput input) {
    int count = 0;
    for_loads(input, [&](const Dim& /*first*/) { count += lanes_[input]; });
    return count;
  }

  // Queries are dealt out as keys are. Features that do not exist are 0.
  Features load(AttentionInput input, const Index& row) {
    const AttentionInput layout = input == kQueries ? kKeys : input;
    const Dim size = w_.input_shape(input)[-1];
    const int lanes = lanes_[layout];
    Features features;
    for_loads(layout, [&](const Dim& wanted) {
      const Value exists = w_.below(wanted, size);
      const Dim first = w_.clamped(wanted / lanes, size / lanes) * lanes;
      const auto add = [&](Value x, int count) {
        for (int i = 0; i < count; ++i) features.push_back(select(exists, lane_of(x, i), 0.0));
      };
      if (input != kQueries && lanes > w_.target.lanes) {
        const auto [buffer, offset] = *w_.locate(input, row.append({first}));
        const Value words = w_.as_words(buffer).load(w_.value(offset / 2), lanes / 2);
        for (int i = 0; i < lanes / 2; ++i) add(unpack_halves(lane_of(words, i), buffer.dtype), 2);
        return;
      }
      const int piece = std::min(lanes, w_.target.lanes);
      w_.with_lanes(piece, [&](const Dim& lane) {
        for (int i = 0; i < lanes; i += piece) add(w_.input(input, row.append({first + i + lane})), piece);
      });
    });
    return features;
  }

  // For one team. Together, a warp's teams take at most one step's worth.
  int keys_per_turn() {
    const auto words = [&](AttentionInput input) {
      return count_features(input) / (lanes_[input] > w_.target.lanes ? 2 : 1);
    };
    const int most = std::min({DecodeAttentionSchedule::kStepKeys * schedule_.team / DecodeAttentionSchedule::kWarp,
                               kMostLoadedWords / (words(kKeys) + words(kValues)), kMostScores / schedule_.rows});
    return static_cast<int>(std::bit_floor<unsigned>(std::max(most, 1)));
  }

  std::vector<Value> find_scores(const Row& row, const std::vector<Dim>& keys, const std::vector<Features>& features) {
    // A vector at a time, since a team without a subgroup pays two barriers for each.
    const size_t lanes = std::min<size_t>(keys.size(), w_.target.lanes);
    std::vector<Value> scores;
    for (size_t first = 0; first < keys.size(); first += lanes) {
      std::vector<Value> dots(lanes, w_.number(0));
      for (size_t j = 0; j < lanes; ++j) {
        for (size_t i = 0; i < row.features.size(); ++i)
          dots[j] = fma(row.features[i], features[first + j][i], dots[j]);
      }
      const Value whole = w_.reduce_among(lanes == 1 ? dots[0] : vector_of(dots), {schedule_.team}, std::plus<>());
      for (size_t j = 0; j < lanes; ++j) {
        scores.push_back(score(lane_of(whole, static_cast<int>(j)), row.query, keys[first + j]));
      }
    }
    return scores;
  }

  static void accumulate(const Row& row, const std::vector<Value>& scores, const std::vector<Features>& values) {
    Value new_max = row.row_max.get();
    for (const Value x : scores) new_max = larger(new_max, x);
    const Value shrink = fast_softmax_weight(row.row_max.get(), new_max);
    row.row_max.set(new_max);
    row.row_sum.set(row.row_sum * shrink);
    for (const Var& sum : row.accumulators) sum.set(sum * shrink);
    for (size_t j = 0; j < scores.size(); ++j) {
      const Value weight = fast_softmax_weight(scores[j], new_max);
      row.row_sum.set(row.row_sum + weight);
      for (size_t i = 0; const Var& sum : row.accumulators) sum.set(fma(weight, values[j][i++], sum));
    }
  }

  void store(const Row& row, int number) {
    auto sum = row.accumulators.begin();
    for_loads(kValues, [&](const Dim& first) {
      w_.k.when(w_.below(first, w_.shape()[-1]), [&] {
        for (int i = 0; i < lanes_[kValues]; ++i)
          w_.store(shared_, partial_at(worker_, number) + first + i, sum++->get());
      });
    });
    w_.k.when(w_.below(member_, 1), [&] { store_statistics(number, row.row_max.get(), row.row_sum.get()); });
  }

  void attend() override {
    for (const AttentionInput input : {kKeys, kValues}) lanes_[input] = features_per_load(w_, input);
    std::vector<Row> rows;
    for (int number = 0; number < schedule_.rows; ++number) {
      const Index query = query_index(number);
      Row& row = rows.emplace_back(
          Row{query, load(kQueries, query), w_.k.var(w_.number(-HUGE_VAL)), w_.k.var(w_.number(0)), {}});
      for (int i = count_features(kValues); i > 0; --i) row.accumulators.push_back(w_.k.var(w_.number(0)));
    }

    // All teams take equally many turns, since they may need barriers. Past the end they read the last key again.
    const int count = keys_per_turn();
    w_.for_range(ceil_div(end_key_ - first_key_, count * schedule_.workers), [&](const Dim& turn) {
      std::vector<Dim> keys;
      std::vector<Features> key_features, value_features;
      for (int j = 0; j < count; ++j) {
        const Dim& key = keys.emplace_back(first_key_ + (turn * count + j) * schedule_.workers + worker_);
        const Index index = key_index(w_.clamped(key, end_key_), 0).drop_back(1);
        key_features.push_back(load(kKeys, index));
        value_features.push_back(load(kValues, index));
      }
      for (const Row& row : rows) accumulate(row, find_scores(row, keys, key_features), value_features);
    });
    for (int number = 0; const Row& row : rows) store(row, number++);
  }

  std::map<AttentionInput, int> lanes_;  // Of one load.
};

}  // namespace

Scheduled schedule_decode_with_vectors(const Graph& graph, const Group& group, const Target& target,
                                       const DecodeAttentionSchedule& schedule, const KvSplits& splits) {
  return VectorDecode(graph, group, target, schedule, splits).build();
}

}  // namespace rlxc
