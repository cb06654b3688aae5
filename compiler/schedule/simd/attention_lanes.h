#pragma once

// What attention and its backward pass share on a CPU. A group holds a block of one head's queries, or keys, one in
// each lane, and the other tokens pass by a few at a time. So no step sums across lanes, and what passes is read where
// it lies, as scalars. Where a CPU multiplies pairs of bf16, a word takes the place of a float: two features for the
// scores, and two tokens for the weighted sums.

#include <cmath>

#include "compiler/schedule/common/attention.h"
#include "compiler/schedule/common/attention_band.h"
#include "compiler/schedule/simd/tile.h"

namespace rlxc {

class AttentionLanes {
 public:
  struct Reader {
    size_t input;
    std::function<Value(const Dim& offset, const Dim& feature)> element;  // Of a token in this step.
  };
  using Row = std::function<void(const Dim& row, int vector)>;

  AttentionLanes(GroupWriter& w, const AttentionSchedule& schedule, Held held);

  const Index& head() const { return head_; }
  const Band& band() const { return band_; }
  // Runs `body` on each vector of the held tokens, which may reach past the last.
  void for_held(const std::function<void(int vector, const Dim& token)>& body);
  std::vector<Var> per_lane(double initial);

  // A buffer has a row of the block's lanes for each feature, or for each token of a step.
  Buffer hold(size_t input);
  Buffer zeros(int64_t features);
  Buffer per_step(const std::string& name);
  Value get(const Buffer& buffer, const Dim& row, int vector);
  void put(const Buffer& buffer, const Dim& row, int vector, const Operand& x);
  void for_vectors(const Dim& rows, const Row& body);

  // Runs `body` for each step that can matter, given each lane's highest score. Where keys are held, that is the
  // least among the step's queries.
  void for_steps(const std::function<Value(int vector)>& row_max, const Builder::Block& body);

  // The rest, but for `write`, are for one step.
  const Dim& count() const { return count_; }
  Dim token(const Dim& offset);
  Reader reader(size_t input);
  const Buffer& scores() const { return scores_; }
  // Scaled, capped and masked. The gradients of capped scores in `through_cap` become those of the scores.
  void find_scores(const Reader& passing, const Buffer& held, const Buffer* through_cap = nullptr);
  void find_dots(const Reader& passing, const Buffer& held, size_t input,
                 const std::function<void(const Dim& offset, int vector, Value dot)>& take);
  // Adds the step's tokens, times their weights, to `sums`, which first shrink if factors are given.
  void add_weighted(const Reader& passing, size_t input, const Buffer& weights, const Buffer& sums,
                    const std::vector<Value>& shrink = {});

  // Hands over the sums as vectors of features, after `finish` has had them as vectors of tokens.
  void write(const Buffer& sums, size_t input, const std::function<Value(int vector, Value sum)>& finish,
             const std::function<void(const Index&, Value)>& store);

 private:
  int64_t features(size_t input) const { return w_.input_shape(input)[-1].offset(); }
  int64_t words(size_t input) const { return features(input) / (has_pairs_ ? 2 : 1); }
  Index passing_index(const Dim& offset, const Dim& feature);
  void prefetch_ahead(const Dim& first);
  Reader in_token_pairs(const Reader& passing, size_t input);
  Buffer in_token_pairs(const Buffer& weights);
  void add_product(const Tile& tile, const std::function<Value(int)>& scalar_at, const Buffer& vectors, const Dim& row);
  Buffer with_rows(const std::string& name, int64_t rows);
  Dim in_square(const Dim& lane, const Dim& row) const;
  void transpose_squares(const Buffer& buffer, int64_t rows);
  Value mask_at(const Dim& held, const Dim& offset);
  Value stage_mask(const std::function<Value(int vector)>& row_max);

  GroupWriter& w_;
  Held held_;
  TileShape tile_;
  int64_t step_, block_;
  int unroll_, lanes_;
  bool has_pairs_;
  Dim tokens_;  // Of the kind that is held.
  Index head_;
  Dim first_held_;
  Band band_;
  KeyRows key_rows_;
  Buffer scores_;
  Dim start_, count_;  // Of this step.
};

// Each query's highest score so far, and the sum of its weights.
struct LaneSoftmax {
  explicit LaneSoftmax(AttentionLanes& lanes)
      : lanes(lanes), row_max(lanes.per_lane(-HUGE_VAL)), row_sum(lanes.per_lane(0)) {}

  void for_steps(const Builder::Block& body) const {
    lanes.for_steps([&](int vector) { return row_max[vector].get(); }, body);
  }
  // Turns a step's scores into weights, and returns the factors by which the earlier weights shrink.
  std::vector<Value> update() const;

  AttentionLanes& lanes;
  std::vector<Var> row_max, row_sum;
};

}  // namespace rlxc
