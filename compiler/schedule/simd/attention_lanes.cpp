#include "compiler/schedule/simd/attention_lanes.h"

#include <algorithm>
#include <numeric>

namespace rlxc {
namespace {

// Each round swaps one bit of a row's number with that bit of a lane's.
std::vector<Value> transposed(std::vector<Value> rows) {
  Builder& k = *rows[0].builder;
  for (uint32_t bit = 1; bit < rows.size(); bit *= 2) {
    const Value is_low = equal(k.ramp({DType::I32, rows[0].type.lanes}) & bit, 0);
    const auto swapped = [&](Value x) { return swap_lanes(x, static_cast<int>(bit)); };
    for (uint32_t row = 0; row < rows.size(); ++row) {
      if (row & bit) continue;
      const Value low = rows[row], high = rows[row | bit];
      rows[row] = select(is_low, low, swapped(high));
      rows[row | bit] = select(is_low, swapped(low), high);
    }
  }
  return rows;
}

int mask_gathers(const GroupWriter& like, Held along) {
  GroupWriter w(like.graph(), like.fused(), like.target);
  const Shape scores = w.shape().with(-1, w.input_shape(kKeys)[-2]);
  return w.count_gathers(scores, along == Held::Queries ? -2 : -1, [&](const Index& index) { w.input(kMask, index); });
}

bool multiplies_pairs(const GroupWriter& w) {
  return w.target.has_bf16_dot && w.input_node(kQueries).type.dtype == DType::BF16 &&
         w.input_shape(kKeys)[-1] % 2 == 0 && w.input_shape(kValues)[-1] % 2 == 0;
}

// The upper halves of two floats, as one word.
Value join_halves(Value low, Value high) {
  return bitcast(bitcast(low, DType::U32) >> 16 | (bitcast(high, DType::U32) & 0xffff0000), DType::I32);
}

// Adds half of a bf16's last digit, so that the upper half is the nearest one.
Value for_rounding(Value x) { return fma(bitcast(bitcast(x, DType::U32) & 0xff800000, DType::F32), 0x1p-8, x); }

}  // namespace

AttentionLanes::AttentionLanes(GroupWriter& w, const AttentionSchedule& schedule, Held held)
    : w_(w),
      held_(held),
      tile_(schedule.tile),
      step_(schedule.keys / tile_.rows * tile_.rows),
      block_(int64_t{tile_.vectors} * w.target.lanes),
      unroll_(schedule.unroll),
      lanes_(w.target.lanes),
      has_pairs_(multiplies_pairs(w)),
      tokens_(w.input_shape(held == Held::Queries ? kQueries : kKeys)[-2]),
      head_(w.shape().drop_back(2).unflatten(w.group(1, w.shape().drop_back(2).elements()))),
      first_held_(w.group(0, ceil_div(tokens_, block_)) * block_),
      band_(w, head_, held, first_held_, min(first_held_ + block_, tokens_) - 1, step_),
      key_rows_(w, head_),
      scores_(per_step("scores")) {}

void AttentionLanes::for_held(const std::function<void(int, const Dim&)>& body) {
  w_.with_lanes(lanes_, [&](const Dim& lane) {
    for (int vector = 0; vector < tile_.vectors; ++vector) body(vector, first_held_ + int64_t{vector} * lanes_ + lane);
  });
}

std::vector<Var> AttentionLanes::per_lane(double initial) {
  std::vector<Var> variables;
  while (std::ssize(variables) < tile_.vectors) variables.push_back(w_.k.var(w_.number(initial), lanes_));
  return variables;
}

// It has room for whole tiles and whole squares.
Buffer AttentionLanes::with_rows(const std::string& name, int64_t rows) {
  return w_.k.shared(name, DType::F32,
                     ceil_div(ceil_div(rows, tile_.rows) * tile_.rows, lanes_).offset() * lanes_ * block_);
}

Buffer AttentionLanes::per_step(const std::string& name) { return with_rows(name, step_); }

Buffer AttentionLanes::zeros(int64_t features) {
  const Buffer sums = with_rows("sums", features);
  for_vectors(ceil_div(features, tile_.rows) * tile_.rows,
              [&](const Dim& row, int vector) { put(sums, row, vector, 0.0); });
  return sums;
}

// Tokens come and go as vectors of features, which lie in squares that are then transposed. That is several times
// quicker than to scatter or gather them.
Dim AttentionLanes::in_square(const Dim& lane, const Dim& row) const {
  return (row / lanes_ * lanes_ + lane % lanes_) * block_ + lane / lanes_ * lanes_ + row % lanes_;
}

void AttentionLanes::transpose_squares(const Buffer& buffer, int64_t rows) {
  w_.for_each({ceil_div(rows, lanes_), tile_.vectors}, [&](const Index& square) {
    const auto place = [&](int row) { return w_.value((square[0] * lanes_ + row) * block_ + square[1] * lanes_); };
    std::vector<Value> before(lanes_);
    for (int row = 0; row < lanes_; ++row) before[row] = buffer.load(place(row), lanes_);
    for (int row = 0; const Value x : transposed(before)) buffer.store(place(row++), x, lanes_);
  });
}

// Spare lanes repeat the last token.
Buffer AttentionLanes::hold(size_t input) {
  const Buffer held = with_rows("held", words(input));
  const Dim existing = held_ == Held::Keys ? max(band_.keys(), 1) : tokens_;
  w_.for_range(block_, [&](const Dim& lane) {
    const Dim token = w_.bounded(w_.clamped(first_held_ + lane, existing), tokens_);
    // Words cannot be masked.
    const int lanes = has_pairs_ ? static_cast<int>(std::gcd(words(input), lanes_)) : lanes_;
    w_.for_lanes(words(input), lanes, [&](const Dim& word) {
      const Value x = has_pairs_ ? w_.input_words(input, head_.append({token, word * 2}), -1)
                                 : w_.input(input, head_.append({token, word}));
      w_.store(held, in_square(lane, word), bitcast(x, DType::F32));
    });
  });
  transpose_squares(held, words(input));
  return held;
}

Value AttentionLanes::get(const Buffer& buffer, const Dim& row, int vector) {
  return buffer.load(w_.value(row * block_ + int64_t{vector} * lanes_), lanes_);
}

void AttentionLanes::put(const Buffer& buffer, const Dim& row, int vector, const Operand& x) {
  buffer.store(w_.value(row * block_ + int64_t{vector} * lanes_), x, lanes_);
}

void AttentionLanes::for_vectors(const Dim& rows, const Row& body) {
  w_.for_range(rows, [&](const Dim& row) {
    for (int vector = 0; vector < tile_.vectors; ++vector) body(row, vector);
  });
}

void AttentionLanes::for_steps(const std::function<Value(int)>& row_max, const Builder::Block& body) {
  w_.for_range(band_.steps(), [&](const Dim& step) {
    start_ = band_.start_of(step);
    count_ = w_.bind(w_.value(min(step_, band_.passing() - start_)), step_ + 1);
    band_.is_exact() ? body() : w_.k.when(stage_mask(row_max), body);
  });
}

Dim AttentionLanes::token(const Dim& offset) {
  return w_.bounded(start_ + offset, w_.input_shape(held_ == Held::Queries ? kKeys : kQueries)[-2]);
}

Value AttentionLanes::mask_at(const Dim& held, const Dim& offset) {
  return w_.input(kMask,
                  head_.append(held_ == Held::Queries ? Index{held, token(offset)} : Index{token(offset), held}));
}

// Leaves the mask where the scores will be, and returns whether any of the step's tokens can matter.
Value AttentionLanes::stage_mask(const std::function<Value(int)>& row_max) {
  const bool transposes =
      mask_gathers(w_, held_) > mask_gathers(w_, held_ == Held::Queries ? Held::Keys : Held::Queries);
  if (transposes) {
    w_.for_range(block_, [&](const Dim& lane) {
      const Dim held = w_.clamped(first_held_ + lane, tokens_);
      w_.for_lanes(count_, lanes_,
                   [&](const Dim& offset) { w_.store(scores_, in_square(lane, offset), mask_at(held, offset)); });
    });
    transpose_squares(scores_, step_);
  }
  const std::vector<Var> highest = per_lane(-HUGE_VAL);
  w_.for_range(count_, [&](const Dim& offset) {
    for_held([&](int vector, const Dim& held) {
      const Value mask = transposes ? get(scores_, offset, vector) : mask_at(w_.clamped(held, tokens_), offset);
      if (!transposes) put(scores_, offset, vector, mask);
      highest[vector].set(highest_mask(highest[vector].get(), mask));
    });
  });
  Value matters = w_.k.constant(DType::Bool, 0);
  for (int vector = 0; vector < tile_.vectors; ++vector) {
    matters = matters | mask_matters(highest[vector].get(), row_max(vector));
  }
  return reduce_lanes(cast(matters, DType::I32), [](Value a, Value b) { return a | b; }) > 0;
}

Index AttentionLanes::passing_index(const Dim& offset, const Dim& feature) {
  return head_.append({held_ == Held::Queries ? key_rows_(start_ + offset) : token(offset), feature});
}

// Widening a scalar at a time would cost more than its products, so 16-bit rows are widened first.
AttentionLanes::Reader AttentionLanes::reader(size_t input) {
  const auto in_place = [=, this](const Dim& offset, const Dim& feature) {
    return w_.input(input, passing_index(offset, feature));
  };
  if (has_pairs_ || !is_half(w_.input_node(input).type.dtype)) return {input, in_place};
  const int64_t size = features(input);
  const Buffer widened = w_.k.shared("widened", DType::F32, step_ * size);
  w_.for_range(count_, [&](const Dim& offset) {
    w_.for_lanes(size, lanes_,
                 [&](const Dim& feature) { w_.store(widened, offset * size + feature, in_place(offset, feature)); });
  });
  return {input,
          [=, this](const Dim& offset, const Dim& feature) { return w_.load(widened, offset * size + feature); }};
}

void AttentionLanes::add_product(const Tile& tile, const std::function<Value(int)>& scalar_at, const Buffer& vectors,
                                 const Dim& row) {
  const auto vector_at = [&](int vector) {
    return bitcast(get(vectors, row, vector), has_pairs_ ? DType::I32 : DType::F32);
  };
  tile.add_product(scalar_at, vector_at, has_pairs_ ? std::optional(DType::BF16) : std::nullopt);
}

// Another core may have made them, and their rows lie too far apart for the processor to see them coming.
void AttentionLanes::prefetch_ahead(const Dim& first) {
  w_.for_range(tile_.rows, [&](const Dim& row) {
    const auto at = [&](const Dim& offset) {
      return head_.append({key_rows_(w_.clamped(start_ + offset, band_.passing())), 0});
    };
    w_.prefetch_row(kKeys, at(first + row + 2 * tile_.rows));
    w_.prefetch_row(kValues, at(first + row));
  });
}

void AttentionLanes::find_dots(const Reader& passing, const Buffer& held, size_t input,
                               const std::function<void(const Dim&, int, Value)>& take) {
  w_.with_lanes(lanes_, [&](const Dim&) {
    w_.for_range(ceil_div(count_, tile_.rows), [&](const Dim& position) {
      const Dim first = position * tile_.rows;
      std::vector<Dim> offsets(tile_.rows);
      for (int row = 0; row < tile_.rows; ++row) offsets[row] = w_.clamped(first + row, count_);
      if (held_ == Held::Queries && input == kKeys) prefetch_ahead(first);
      const Tile tile(w_, tile_, [&](int, int) { return w_.number(0); });
      w_.for_unrolled(words(input), unroll_, [&](const Dim& word) {
        const auto scalar = [&](int row) {
          return has_pairs_ ? w_.input_words(passing.input, passing_index(offsets[row], word * 2), -1)
                            : passing.element(offsets[row], word);
        };
        add_product(tile, scalar, held, word);
      });
      tile.for_accumulators(
          [&](int row, int vector) { take(first + row, vector, tile.accumulator(row, vector).get()); });
    });
  });
}

void AttentionLanes::find_scores(const Reader& passing, const Buffer& held, const Buffer* through_cap) {
  const auto& attrs = w_.anchor().attrs<AttentionAttrs>();
  find_dots(passing, held, kKeys, [&](const Dim& offset, int vector, Value dot) {
    const Value score = apply_soft_cap(w_, dot * attrs.scale);
    if (through_cap && attrs.soft_cap != 0)
      put(*through_cap, offset, vector, through_soft_cap(w_, get(*through_cap, offset, vector), score));
    put(scores_, offset, vector, band_.is_exact() ? score : apply_mask(score, get(scores_, offset, vector)));
  });
  if (!band_.is_exact()) return;
  w_.k.when(band_.cuts(start_), [&] {
    w_.for_range(count_, [&](const Dim& offset) {
      for_held([&](int vector, const Dim& token) {
        put(scores_, offset, vector,
            select(band_.sees(token, start_, offset), get(scores_, offset, vector), -HUGE_VAL));
      });
    });
  });
}

// A last token that has no partner gets zeros for one.
AttentionLanes::Reader AttentionLanes::in_token_pairs(const Reader& passing, size_t input) {
  const int64_t size = features(input);
  const Buffer pairs = w_.k.shared("pairs", DType::I32, (step_ + 1) / 2 * size);
  w_.for_range(ceil_div(count_, 2), [&](const Dim& pair) {
    const Dim partner = w_.clamped(pair * 2 + 1, count_);
    const Value bits = select(w_.below(pair * 2 + 1, count_), w_.k.constant(DType::I32, -1), 0);
    w_.for_lanes(size, lanes_, [&](const Dim& feature) {
      const Value low = passing.element(pair * 2, feature), high = passing.element(partner, feature);
      w_.store(pairs, pair * size + feature, join_halves(low, bitcast(high, DType::I32) & bits));
    });
  });
  return {input, [=, this](const Dim& pair, const Dim& feature) { return w_.load(pairs, pair * size + feature); }};
}

Buffer AttentionLanes::in_token_pairs(const Buffer& weights) {
  const Buffer pairs = with_rows("weights", (step_ + 1) / 2);
  w_.k.when(w_.below(0, count_ % 2), [&] {
    for (int vector = 0; vector < tile_.vectors; ++vector) put(weights, count_, vector, 0.0);
  });
  for_vectors(ceil_div(count_, 2), [&](const Dim& pair, int vector) {
    const Value low = for_rounding(get(weights, pair * 2, vector)),
                high = for_rounding(get(weights, pair * 2 + 1, vector));
    put(pairs, pair, vector, bitcast(join_halves(low, high), DType::F32));
  });
  return pairs;
}

void AttentionLanes::add_weighted(const Reader& passing, size_t input, const Buffer& weights, const Buffer& sums,
                                  const std::vector<Value>& shrink) {
  const Reader tokens = has_pairs_ ? in_token_pairs(passing, input) : passing;
  const Buffer factors = has_pairs_ ? in_token_pairs(weights) : weights;
  w_.with_lanes(lanes_, [&](const Dim&) {
    w_.for_range(ceil_div(features(input), tile_.rows), [&](const Dim& position) {
      const Dim first = position * tile_.rows;
      const Tile tile(w_, tile_, [&](int row, int vector) {
        const Value sum = get(sums, first + row, vector);
        return shrink.empty() ? sum : sum * shrink[vector];
      });
      w_.for_unrolled(has_pairs_ ? ceil_div(count_, 2) : count_, unroll_, [&](const Dim& offset) {
        add_product(
            tile, [&](int row) { return tokens.element(offset, w_.clamped(first + row, features(input))); }, factors,
            offset);
      });
      tile.for_accumulators(
          [&](int row, int vector) { put(sums, first + row, vector, tile.accumulator(row, vector)); });
    });
  });
}

void AttentionLanes::write(const Buffer& sums, size_t input, const std::function<Value(int, Value)>& finish,
                           const std::function<void(const Index&, Value)>& store) {
  for_vectors(features(input), [&](const Dim& feature, int vector) {
    put(sums, feature, vector, finish(vector, get(sums, feature, vector)));
  });
  transpose_squares(sums, features(input));
  w_.for_range(min(block_, tokens_ - first_held_), [&](const Dim& lane) {
    const Dim token = w_.bounded(first_held_ + lane, tokens_);
    w_.for_lanes(features(input), lanes_, [&](const Dim& feature) {
      store(head_.append({token, feature}), w_.load(sums, in_square(lane, feature)));
    });
  });
}

std::vector<Value> LaneSoftmax::update() const {
  const Buffer& scores = lanes.scores();
  const auto exp = [&](Value x) { return scores.builder->call("exp_nonpositive", DType::F32, {x}); };
  std::vector<Value> shrink(row_max.size()), shift(row_max.size());
  std::ranges::transform(row_max, shrink.begin(), &Var::get);
  lanes.for_vectors(lanes.count(), [&](const Dim& offset, int vector) {
    row_max[vector].set(larger(row_max[vector], lanes.get(scores, offset, vector)));
  });
  for (size_t vector = 0; vector < row_max.size(); ++vector) {
    shift[vector] = softmax_shift(row_max[vector].get());
    shrink[vector] = exp(shrink[vector] - shift[vector]);
    row_sum[vector].set(row_sum[vector] * shrink[vector]);
  }
  lanes.for_vectors(lanes.count(), [&](const Dim& offset, int vector) {
    const Value weight = exp(lanes.get(scores, offset, vector) - shift[vector]);
    lanes.put(scores, offset, vector, weight);
    row_sum[vector].set(row_sum[vector] + weight);
  });
  return shrink;
}

}  // namespace rlxc
