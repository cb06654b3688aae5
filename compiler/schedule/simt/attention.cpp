// Streaming attention. A workgroup takes a block of one head's queries and passes the keys by it a block at a time,
// with a running softmax. Scores and sums stay in the cells of two TileMmas that share their rows.

#include "compiler/schedule/common/attention.h"

#include <numbers>

#include "compiler/schedule/simt/tile_mma.h"

namespace rlxc {
namespace {

class BlockAttentionTemplate {
 public:
  BlockAttentionTemplate(const Graph& graph, const Group& group, const Target& target,
                         const BlockAttentionSchedule& schedule)
      : w_(graph, group, target),
        schedule_(schedule),
        queries_(w_.shape()[-2]),
        keys_(kv_length(w_)),
        parts_(max(ceil_div(w_.input_shape(kKeys)[-1], schedule.key_features), 1)) {}

  Scheduled build() {
    require_f32(w_);
    BlockShape block = schedule_.scores;
    const int step_keys = block.columns;
    w_.use_threads(block.threads(w_.target));
    // Heads too wide for one workgroup are shared among several, each of which works out the scores for itself.
    first_feature_ = w_.group(2, ceil_div(w_.shape()[-1], schedule_.value_features)) * schedule_.value_features;
    head_ = w_.shape().drop_back(2).unflatten(w_.group(1, w_.shape().drop_back(2).elements()));
    first_query_ = w_.group(0, ceil_div(queries_, block.rows)) * block.rows;
    scores_ = TileMma::make(w_, block, true);
    block.columns = schedule_.value_features;
    sums_ = TileMma::make(w_, block);
    sums_->start();
    for (int i = 0; i < sums_->grid().rows; ++i) {
      top_.push_back(w_.k.var(w_.number(-HUGE_VAL)));
      total_.push_back(w_.k.var(w_.number(0)));
    }

    TileLoader queries = loader(scores_->left_tile(schedule_.key_features), kQueries, first_query_);
    if (parts_ == 1) {
      queries.begin(0);
      queries.end();
    }
    w_.for_range(ceil_div(keys_, step_keys), [&](const Dim& step) {
      first_key_ = step * step_keys;
      w_.k.when(read_mask(), [&] { add_keys(queries); });
    });
    commit_copies(w_);
    await_copies(w_, 0);
    write_out();
    return w_.finish(fmt::format("attention{}x{}", block.rows, step_keys));
  }

 private:
  // Its steps go along the features.
  TileLoader loader(const SharedTile& tile, AttentionInput input, const Dim& first_row) {
    const Dim rows = input == kQueries ? queries_ : keys_, features = w_.input_shape(input)[-1];
    const Dim first_feature = input == kValues ? first_feature_ : 0;
    return {
        w_, tile, input, features, 1, [=, this](const Dim& step, const Dim& i, const Dim& j) -> TileLoader::Element {
          const Dim row = first_row + i, feature = first_feature + step * tile.columns + j;
          return {head_.append({w_.bounded(row, rows), w_.bounded(feature, features)}),
                  w_.below(row, rows) & w_.below(feature, features)};
        }};
  }

  void for_score_cells(const std::function<void(int i, int j, const Dim& key)>& body) {
    const TileMma::Grid& grid = scores_->grid();
    w_.with_lanes(grid.lanes, [&](const Dim& lane) {
      scores_->for_cells([&](int i, int j) { body(i, j, first_key_ + grid.column(j) + lane); });
    });
  }

  // Returns whether any of these keys can matter to any of the block's queries.
  Value read_mask() {
    if (!w_.anchor().attrs<AttentionAttrs>().has_mask) return w_.k.constant(DType::Bool, 1);
    std::vector<Value> highest(top_.size(), w_.number(-HUGE_VAL));
    for_score_cells([&](int i, int, const Dim& key) {
      const Dim query = w_.clamped(first_query_ + scores_->grid().row(i), queries_);
      masks_.push_back(w_.input(kMask, head_.append({query, w_.clamped(key, keys_)})));
      highest[i] = highest_mask(highest[i], masks_.back());
    });
    Value matters = w_.k.constant(DType::Bool, 0);
    for (size_t i = 0; i < top_.size(); ++i) matters = matters | mask_matters(highest[i], top_[i].get());
    return w_.reduce_among(reduce_lanes(cast(matters, DType::I32), std::bit_or<>()), {w_.threads()}, std::bit_or<>()) >
           0;
  }

  // The values arrive while the scores are worked out.
  void add_keys(TileLoader& queries) {
    TileLoader keys = loader(scores_->right_tile(schedule_.key_features), kKeys, first_key_);
    TileLoader values = loader(sums_->right_tile(schedule_.scores.columns), kValues, first_key_);
    scores_->start();
    w_.for_range(parts_, [&](const Dim& part) {
      w_.k.barrier();
      keys.begin(part);
      if (parts_ != 1) {
        queries.begin(part);
        queries.end();
      }
      keys.end();
      commit_copies(w_);
      if (parts_ == 1) fetch(values);
      await_copies(w_, parts_ == 1);
      w_.k.barrier();
      scores_->add(queries.tile(0), keys.tile(0));
    });
    if (parts_ != 1) fetch(values);
    scores_->settle();
    update_softmax();
    sums_->take_left(*scores_);
    values.end();
    await_copies(w_, 0);
    w_.k.barrier();
    sums_->add_taken(values.tile(0));
    sums_->settle();
  }

  void fetch(TileLoader& values) {
    values.begin(0);
    commit_copies(w_);
  }

  // Weights on their way to 16 bits have no use for the last digits, and beside a matrix unit exp is most of the work.
  Value exp(Value x) {
    if (!schedule_.scores.matrix) return w_.k.call("exp_nonpositive", DType::F32, {x});
    return unary(Opcode::Exp2, x * std::numbers::log2e);
  }

  // Turns the scores into weights, and shrinks what earlier keys gave if a higher score has come.
  void update_softmax() {
    auto mask = masks_.begin();
    for_score_cells([&](int i, int j, const Dim& key) {
      const Value score = scores_->cell(i, j) * w_.anchor().attrs<AttentionAttrs>().scale;
      scores_->cell(i, j).set(
          select(w_.below(key, keys_), masks_.empty() ? score : apply_mask(score, *mask++), -HUGE_VAL));
    });
    const TileMma::Grid& grid = scores_->grid();
    const auto higher = [](Value a, Value b) { return larger(a, b); };
    for (int i = 0; i < grid.rows; ++i) {
      Value highest = top_[i].get();
      for (int j = 0; j < grid.vectors; ++j) highest = larger(highest, scores_->cell(i, j));
      const Value top = w_.reduce_among(reduce_lanes(highest, higher), grid.row_team, higher),
                  shift = softmax_shift(top);
      const Value shrink = exp(top_[i] - shift);
      Value added = w_.number(0);
      for (int j = 0; j < grid.vectors; ++j) {
        scores_->cell(i, j).set(exp(scores_->cell(i, j) - shift));
        added = added + scores_->cell(i, j);
      }
      top_[i].set(top);
      total_[i].set(fma(total_[i], shrink, reduce_lanes(added, std::plus<>())));
      for (int j = 0; j < sums_->grid().vectors; ++j) sums_->cell(i, j).set(sums_->cell(i, j) * shrink);
    }
  }

  void write_out() {
    const TileMma::Grid& grid = sums_->grid();
    for (int i = 0; i < grid.rows; ++i) {
      const Value total = w_.reduce_among(total_[i].get(), grid.row_team, std::plus<>());
      const Dim query = first_query_ + grid.row(i);
      w_.k.when(w_.below(query, queries_), [&] {
        for (int j = 0; j < grid.vectors; ++j) {
          w_.with_vector(first_feature_ + grid.column(j), w_.shape()[-1], grid.lanes, [&](const Dim& feature) {
            w_.output(head_.append({w_.bounded(query, queries_), feature}),
                      weighted_mean(w_, sums_->cell(i, j).get(), total));
          });
        }
      });
    }
  }

  GroupWriter w_;
  const BlockAttentionSchedule& schedule_;
  Dim queries_, keys_, parts_;
  Index head_;
  Dim first_query_, first_key_, first_feature_;
  std::unique_ptr<TileMma> scores_, sums_;
  std::vector<Value> masks_;      // For each cell of the scores.
  std::vector<Var> top_, total_;  // For each row: its highest score, and this thread's part of the weights' sum.
};

}  // namespace

Scheduled schedule_block_attention(const Graph& graph, const Group& group, const Target& target,
                                   const BlockAttentionSchedule& schedule) {
  return BlockAttentionTemplate(graph, group, target, schedule).build();
}

}  // namespace rlxc
