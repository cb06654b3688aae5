#include "compiler/schedule/simt/attention_block.h"

#include <numbers>
#include <numeric>
#include <utility>

#include "compiler/schedule/simt/pipeline.h"

namespace rlxc {
namespace {

constexpr int64_t kCachedBytes = 16 << 20;  // Of keys and values, for the heads that run together.
constexpr int kExponentShift = 23, kExponentField = 0xff << kExponentShift;

Value quick_max(Value a, Value b) { return binary(Opcode::Fmax, a, b); }

}  // namespace

AttentionBlock::AttentionBlock(GroupWriter& w, const BlockAttentionSchedule& schedule, Held held, const Dim& pieces)
    : w_(w),
      schedule_(schedule),
      attrs_(w.anchor().attrs<AttentionAttrs>()),
      held_(held),
      place_(find_place()),
      own_piece_(w.group(2, pieces)),
      band_(w, head(), held, token_of(first_row()),
            token_of(min(first_row() + schedule.scores.m, place_.rows.elements()) - 1), schedule.scores.n),
      key_rows_(w, head()),
      leaves_dots_(is_quick() && band_.is_exact() && attrs_.soft_cap == 0 && attrs_.scale > 0x1p-30 &&
                   attrs_.scale < 0x1p10),
      scores_(make_dots()) {}

AttentionBlock::Place AttentionBlock::find_place() const {
  w_.k.launch_dependents();
  w_.k.await_previous();  // The band may depend on anything.
  const MaskBounds mask(w_.graph(), w_.fused());
  const bool packs_heads = w_.anchor().op == OpKind::Attention && !schedule_.has_producer;
  const Shape sharing = find_sharing(w_);
  Shape heads = w_.shape().drop_back(2), rows = {w_.input_shape(held_ == Held::Queries ? kQueries : kKeys)[-2]};
  for (int axis = 0; axis < heads.rank(); ++axis) {
    rows.push_back(packs_heads && !mask.varies_along(axis) ? sharing[axis] : 1);
    heads[axis] = heads[axis] / rows[-1];
  }
  const Dim blocks = ceil_div(rows.elements(), schedule_.scores.m), count = heads.elements();
  const auto place = [&](const Dim& head, const Dim& block) {
    Index first = heads.unflatten(head);
    for (int axis = 0; axis < heads.rank(); ++axis) first[axis] = first[axis] * rows[axis + 1];
    return Place{rows, first, block * schedule_.scores.m};
  };
  if (!mask.is_causal() || blocks == 1) {
    const Dim head = w_.group(1, count);
    return place(head, w_.group(0, blocks));
  }
  // The longest rows go first, so that short ones fill the end. But only so many heads run together as fit the cache.
  const Dim bytes = w_.input_shape(kKeys)[-2] * (w_.input_shape(kKeys)[-1] + w_.shape()[-1]) *
                    size_of(w_.input_node(kKeys).type.dtype);
  const Dim together =
      max(min(kCachedBytes / max(bytes, 1) * (sharing.elements() / rows.drop_front(1).elements()), count), 1);
  const Dim task = w_.group(0, count * blocks), first = task / (together * blocks) * together;
  const Value rest = w_.value(task - first * blocks);
  const Value present = w_.value(count % together == 0 ? together : min(together, count - first));
  const Dim head = w_.bind(w_.value(first) + rest % present, count);
  return place(head, w_.bind(held_ == Held::Queries ? w_.value(blocks - 1) - rest / present : rest / present, blocks));
}

Index AttentionBlock::row_index(const Dim& row) {
  const Index at = place_.rows.unflatten(w_.clamped(row, place_.rows.elements()));
  Index index = head();
  for (int axis = 0; axis < index.rank(); ++axis) index[axis] = index[axis] + at[axis + 1];
  return index.append({at[0]});
}

int AttentionBlock::width(size_t input) const {
  return input <= kKeys ? schedule_.key_features : schedule_.value_features;
}

std::unique_ptr<TileMma> AttentionBlock::make_sums(size_t input) {
  BlockShape shape = schedule_.scores;
  shape.n = width(input);
  std::unique_ptr<TileMma> sums = TileMma::make(w_, shape);
  sums->start();
  return sums;
}

AttentionBlock::Tokens& AttentionBlock::add_tokens(const SharedTile& tile, size_t input) {
  return tokens_.emplace_back(Tokens{tile, max(ceil_div(w_.input_shape(input)[-1], tile.columns), 1)});
}

AttentionBlock::Tokens& AttentionBlock::hold(size_t input) {
  Tokens& held = add_tokens(held_tile(input), input);
  if (schedule_.scales_queries) {
    hold_scaled(held);
    return held;
  }
  const Dim features = w_.input_shape(input)[-1], rows = held_ == Held::Keys ? band_.keys() : place_.rows.elements();
  held.loader.emplace(w_, held.tile, input, features, 1, [=, this, &held](const Dim&, const Dim& i, const Dim& j) {
    const Dim row = first_row() + i, feature = held.piece * held.tile.columns + j;
    return TileLoader::Element{
        row_index(w_.bounded(row, place_.rows.elements())).append({w_.bounded(feature, features)}),
        w_.below(row, rows) & w_.below(feature, features)};
  });
  held.tile = held.loader->tile(0);
  if (held.pieces == 1) {
    held.loader->begin(0);
    held.loader->end();
    held.is_loaded = true;
  }
  return held;
}

// The threads that will hold a row's scores bring the row itself, so that they know its scale. A power of two rounds
// nothing, and this one takes the largest feature to about 2^14.
void AttentionBlock::hold_scaled(Tokens& queries) {
  constexpr int kOne = 127 << kExponentShift, kHeadroom = 14 << kExponentShift, kLeast = kOne - (50 << kExponentShift);
  SharedTile& tile = queries.tile;
  tile.allocate(w_);
  queries.is_loaded = true;
  const TileMma::Grid& grid = scores_->grid();
  const Dim features = w_.input_shape(kQueries)[-1];
  const int lanes = w_.lanes_along(features);
  const auto higher = [](Value a, Value b) { return larger(a, b); };
  const auto for_columns = [&](const Indexer::Loop& body) {
    for (int first = 0; first < tile.columns; first += grid.row_team.size * lanes) {
      body(first + w_.thread() % grid.row_team.size * lanes);
    }
  };
  for (int i = 0; i < grid.rows; ++i) {
    const Index query = row_index(row(i));
    std::vector<Value> parts;
    Value exponent = w_.k.constant(DType::I32, kLeast);
    w_.with_lanes(lanes, [&](const Dim& lane) {
      for_columns([&](const Dim& column) {
        const auto read = [&] { return w_.input(kQueries, query.append({w_.bounded(column + lane, features)})); };
        parts.push_back(w_.guarded(w_.below(column, features), read, w_.number(0)));
        exponent = larger(exponent, bitcast(parts.back(), DType::I32) & kExponentField);
      });
    });
    exponent = w_.reduce_among(reduce_lanes(exponent, higher), grid.row_team, higher) - kHeadroom;
    query_scales_.push_back(bitcast(exponent, DType::F32));
    const Value inverse = bitcast(2 * kOne - exponent, DType::F32);
    auto part = parts.begin();
    for_columns([&](const Dim& column) {
      const Value narrow = cast(*part++ * inverse, tile.dtype);
      w_.k.when(w_.below(column, tile.columns),
                [&] { tile.buffer.store(tile.index(w_, grid.row(i), column), narrow, lanes); });
    });
  }
}

AttentionBlock::Tokens& AttentionBlock::pass(size_t input) {
  Tokens& passing = *passing_.emplace_back(&add_tokens(passing_tile(input), input));
  const Dim features = w_.input_shape(input)[-1];
  const auto source = [=, this, &passing](const Dim& step, const Dim& i, const Dim& j) {
    const Dim start = band_.start_of(step), feature = passing.piece * passing.tile.columns + j;
    const Dim token = held_ == Held::Queries ? key_rows_(start + i) : w_.bounded(start + i, band_.passing());
    const Value exists =
        proves_below(start + i, band_.passing()) ? w_.k.constant(DType::Bool, 1) : w_.below(i, band_.passing() - start);
    return TileLoader::Element{head().append({token, w_.bounded(feature, features)}),
                               w_.below(step, band_.steps()) & exists & w_.below(feature, features)};
  };
  passing.loader.emplace(w_, passing.tile, input, features, schedule_.stages, source);
  passing.tile = passing.loader->tile(0);
  return passing;
}

// Without a pipeline, each product waits for what it lacks.
void AttentionBlock::load(std::initializer_list<Tokens*> all, const Dim& piece) {
  std::vector<Tokens*> missing = all;
  std::erase_if(missing, [](const Tokens* tokens) { return tokens->is_loaded; });
  if (missing.empty()) return;
  w_.k.barrier();
  for (Tokens* tokens : missing) {
    tokens->is_loaded = tokens->pieces == 1;
    tokens->piece = tokens->is_loaded ? 0 : piece;
    tokens->loader->begin(step_);
  }
  for (Tokens* tokens : missing) tokens->loader->end();
  commit_copies(w_);
  await_copies(w_, 0);
  w_.k.barrier();
}

void AttentionBlock::for_steps(const std::function<Value(int)>& row_max, const Builder::Block& body,
                               std::optional<Feed> own) {
  if (schedule_.stages == 1) {
    w_.for_range(band_.steps(), [&](const Dim& step) {
      step_ = step;
      if (own) {
        w_.k.barrier();
        own->begin(step, 0);
        own->end();
        w_.k.barrier();
      }
      run_step(row_max, body);
    });
  } else {
    std::vector<Feed> feeds;
    feeds.reserve(passing_.size());
    for (Tokens* tokens : passing_) feeds.push_back(tokens->loader->feed());
    if (own) feeds.push_back(*own);
    CopyPipeline(w_, band_.steps(), feeds, schedule_.scores.has_warpgroups).run([&](const CopyPipeline::Turn& turn) {
      for (size_t i = 0; Tokens * tokens : passing_) {
        tokens->tile = tokens->tile.in_slot(turn.slots[i++]);
        tokens->is_loaded = true;
      }
      step_ = turn.step;
      slot_ = turn.slots.back();
      // Warpgroups can start the copies while their first product runs.
      fetch_ = turn.fetch;
      if (!schedule_.scores.has_warpgroups || !band_.is_exact()) std::exchange(fetch_, {})();
      run_step(row_max, body);
    });
  }
  commit_copies(w_);
  await_copies(w_, 0);
}

void AttentionBlock::for_scores(const std::function<void(int, int, const Dim&)>& body) {
  const TileMma::Grid& grid = scores_->grid();
  w_.with_lanes(grid.lanes, [&](const Dim& lane) {
    scores_->for_accumulators([&](int i, int j) { body(i, j, grid.column(j) + lane); });
  });
}

// A mask that is no formula of positions has to be read, and may then turn out to hide the whole step.
void AttentionBlock::run_step(const std::function<Value(int)>& row_max, const Builder::Block& body) {
  if (band_.is_exact()) return body();
  const bool holds_queries = held_ == Held::Queries;
  const Dim start = band_.start_of(step_), &tokens = w_.input_shape(holds_queries ? kKeys : kQueries)[-2];
  std::vector<Value> highest(scores_->grid().rows, w_.number(-HUGE_VAL));
  for_scores([&](int i, int, const Dim& column) {
    const Index held = row_index(row(i));
    const Dim passing = w_.clamped(start + column, tokens);
    masks_.push_back(
        w_.input(kMask, holds_queries ? held.append({passing}) : held.with(-1, passing).append({held[-1]})));
    highest[i] = highest_mask(highest[i], masks_.back());
  });
  Value matters = w_.k.constant(DType::Bool, 0);
  for (int i = 0; const Value mask : highest) matters = matters | mask_matters(mask, row_max(i++));
  const bool subgroups_work_alone = is_quick() && schedule_.stages > 1 && !schedule_.scores.has_warpgroups;
  const Team team{subgroups_work_alone ? w_.target.subgroup_size : w_.threads()};
  w_.k.when(w_.reduce_among(reduce_lanes(cast(matters, DType::I32), std::bit_or<>()), team, std::bit_or<>()) > 0, body);
}

void AttentionBlock::find_dots(TileMma& dots, Tokens& held, Tokens& passing) {
  held.pieces == 1 ? dots.start_for_add() : dots.start();
  w_.for_range(held.pieces, [&](const Dim& piece) {
    load({&held, &passing}, piece);
    dots.add(held.tile, passing.tile);
  });
  if (fetch_) std::exchange(fetch_, {})();
}

void AttentionBlock::take_weights(TileMma& sums, const TileMma& weights) {
  sums.take_a(weights);
  if (is_quick() && w_.target.has_lane_map) return;  // They stay in registers.
  w_.k.barrier(weights.grid().row_team.size <= w_.target.subgroup_size && w_.target.subgroup_size > 1
                   ? Ordering::Subgroup
                   : Ordering::Workgroup);
}

void AttentionBlock::add_weighted(TileMma& sums, const TileMma& weights, Tokens& passing) {
  take_weights(sums, weights);
  load({&passing}, own_piece_);
  sums.add_taken(passing.tile);
}

void AttentionBlock::scale_scores() {
  if (leaves_dots_) return;
  scores_->update([&](int i, int, Value dot) {
    return apply_soft_cap(w_, (query_scales_.empty() ? dot : dot * query_scales_[i]) * attrs_.scale);
  });
}

void AttentionBlock::mask_scores(const Dim& step) {
  const TileMma::Grid& grid = scores_->grid();
  if (!band_.is_exact())
    scores_->update([&](int i, int j, Value score) { return apply_mask(score, masks_[i * grid.vectors + j]); });
  const Dim start = band_.start_of(step);
  w_.k.when(band_.cuts(start), [&] {
    for_scores([&](int i, int j, const Dim& column) {
      const Value is_seen = band_.sees(token_of(row(i)), start + grid.first_column, column - grid.first_column);
      scores_->accumulator(i, j).set(select(is_seen, scores_->accumulator(i, j), -HUGE_VAL));
    });
  });
}

Value AttentionBlock::unit(int i) {
  if (!leaves_dots_) return w_.number(1);
  return query_scales_.empty() ? w_.number(attrs_.scale) : query_scales_[i] * attrs_.scale;
}

// Weights on their way to 16 bits have no use for the last digits, and beside a matrix unit exp is most of the work.
Value AttentionBlock::exp(int i, Value scores, Value minus) {
  if (!is_quick()) return w_.k.call("exp_nonpositive", DType::F32, {minus ? scores - minus : scores});
  const Value factor = unit(i) * std::numbers::log2e;
  return unary(Opcode::Exp2, minus ? fma(scores, factor, minus * -std::numbers::log2e) : scores * factor);
}

// One fma can both shift and scale. But it would leave the rounding error of a huge shift in the exponent, so those are
// scaled by a power of two. Their own rounding has then decided the weights anyway.
std::function<Value(Value)> AttentionBlock::weigher(int i, Value shift) {
  if (!leaves_dots_ || w_.anchor().op != OpKind::Attention)
    return [=, this](Value scores) { return exp(i, scores - shift); };
  const Value usual = unit(i) * std::numbers::log2e,
              power = bitcast(bitcast(usual, DType::I32) & kExponentField, DType::F32);
  const Value factor = select(unary(Opcode::Abs, shift * usual) < 0x1p24, usual, power), offset = -(shift * factor);
  return [=](Value scores) { return unary(Opcode::Exp2, fma(scores, factor, offset)); };
}

// With a lane map, a row of 16-bit sums would leave in pieces of 16 bytes. So each warp first lays its rows out in its
// own part of the spare tile.
void AttentionBlock::write(const TileMma& sums, size_t input, const SharedTile& spare,
                           const std::function<void(const Index&, Value)>& store) {
  const TileMma::Grid& grid = sums.grid();
  const Dim rows = place_.rows.elements(), &features = w_.input_shape(input)[-1];
  const auto write_row = [&](const Dim& own, const std::vector<Dim>& columns, int lanes,
                             const std::function<Value(int j)>& sum_at) {
    w_.k.when(w_.below(first_row() + own, rows), [&] {
      const Index index = row_index(w_.bounded(first_row() + own, rows));
      for (int j = 0; const Dim& column : columns) {
        const Value sum = sum_at(j++);
        w_.with_vector(own_piece_ * width(input) + column, features, lanes,
                       [&](const Dim& feature) { store(index.append({feature}), sum); });
      }
    });
  };
  constexpr int kLanes = 4;
  const int team = std::gcd(width(input) / kLanes, kWarpThreads),
            height = schedule_.scores.m / schedule_.scores.m_workers;
  const bool uses_spare = is_quick() && w_.target.has_lane_map && spare.dtype == w_.anchor().type.dtype &&
                          spare.columns >= width(input) && features % kLanes == 0;
  std::vector<Dim> columns;
  if (!uses_spare) {
    for (int j = 0; j < grid.vectors; ++j) columns.push_back(grid.column(j));
    for (int i = 0; i < grid.rows; ++i)
      write_row(grid.row(i), columns, grid.lanes, [&](int j) { return sums.accumulator(i, j).get(); });
    return;
  }
  w_.k.barrier(schedule_.has_producer ? Ordering::Subgroup : Ordering::Workgroup);
  sums.for_accumulators([&](int i, int j) {
    spare.buffer.store(spare.index(w_, grid.row(i), grid.column(j)), cast(sums.accumulator(i, j), spare.dtype),
                       grid.lanes);
  });
  w_.k.barrier(Ordering::Subgroup);
  for (int first = 0; first < width(input); first += team * kLanes)
    columns.push_back(first + w_.thread() % team * kLanes);
  for (int first = 0; first < height; first += kWarpThreads / team) {
    const Dim own = w_.thread() / kWarpThreads * height + first + w_.thread() % kWarpThreads / team;
    write_row(own, columns, kLanes,
              [&](int j) { return cast(spare.buffer.load(spare.index(w_, own, columns[j]), kLanes), DType::F32); });
  }
}

BlockSoftmax::BlockSoftmax(GroupWriter& w, AttentionBlock& block) : w_(w), block_(block) {
  for (int i = 0; i < block.scores().grid().rows; ++i) {
    row_max_.push_back(w.k.var(w.number(-HUGE_VAL)));
    row_sum_.push_back(w.k.var(w.number(0)));
  }
}

void BlockSoftmax::for_steps(const Builder::Block& body) {
  block_.for_steps([&](int i) { return row_max(i); }, body);
}

std::vector<Value> BlockSoftmax::update() {
  const TileMma& scores = block_.scores();
  const TileMma::Grid& grid = scores.grid();
  std::vector<Value> shrink;
  for (int i = 0; i < grid.rows; ++i) {
    const auto score = [&](int j) { return scores.accumulator(i, j).get(); };
    const Value own =
        quick_max(reduce_lanes(combine_pairwise(0, grid.vectors, score, quick_max), quick_max), row_max(i));
    const Value highest = w_.reduce_among(own, grid.row_team, quick_max), shift = softmax_shift(highest);
    shrink.push_back(block_.exp(i, row_max(i) - shift));
    row_max_[i].set(highest);
    const std::function<Value(Value)> weight_of = block_.weigher(i, shift);
    for (int j = 0; j < grid.vectors; ++j) scores.accumulator(i, j).set(weight_of(score(j)));
    const Value added = reduce_lanes(combine_pairwise(0, grid.vectors, score, std::plus<>()), std::plus<>());
    row_sum_[i].set(fma(row_sum_[i], shrink.back(), added));
  }
  return shrink;
}

Value BlockSoftmax::row_sum(int i) {
  return w_.reduce_among(row_sum_[i].get(), block_.scores().grid().row_team, std::plus<>());
}

}  // namespace rlxc
