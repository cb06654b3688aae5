// Matmul, GEMV and convolution. The inputs are read where they lie, a scalar at a time, so only the weights are packed.
// A finished tile goes through a small buffer, so that the fused epilogue is compiled once, as a loop, and not once for
// each register.

#include <algorithm>

#include "compiler/graph/indexing.h"
#include "compiler/schedule/common/routed_rows.h"
#include "compiler/schedule/simd/byte_product.h"
#include "compiler/schedule/simd/tile.h"

namespace rlxc {
namespace {

constexpr uint32_t kEachSignBit = 0x80808080;
constexpr int64_t kStreamLead = 2048;  // In bytes.
constexpr int kAbreastInPolynomial = 4;
constexpr int64_t kManyRows = 192;  // From here, a partly empty tile wastes too little to deserve its own code.

// `total` items in `parts` runs whose lengths differ by at most one.
struct EvenSplit {
  Dim total, parts;

  Dim shortest() const { return total / max(parts, 1); }
  Dim start(const Dim& part) const { return part * shortest() + min(part, total % max(parts, 1)); }
  Dim length(const Dim& part) const { return start(part + 1) - start(part); }
};

bool has_polynomial(const Graph& graph, const Group& group) {
  using enum OpKind;
  static const std::set<OpKind> ops = {Exp, Log, Tanh, Erf, Sigmoid, Silu, Gelu, GeluTanh};
  return std::ranges::any_of(group.nodes, [&](NodeId id) { return ops.contains(graph[id].op); });
}

class MatmulTemplate {
 public:
  MatmulTemplate(const Graph& graph, const Group& group, const Target& target, const MatmulSchedule& schedule)
      : w_(graph, group, target),
        schedule_(schedule),
        sizes_(graph, w_.anchor()),
        weights_(graph[w_.anchor().inputs[1]]),
        lanes_(target.lanes),
        width_(int64_t{schedule.tile.vectors} * lanes_),
        has_polynomial_(has_polynomial(graph, group)),
        tile_size_(schedule.tile.rows * width_),
        pass_channels_(schedule.pass_channels ? schedule.pass_channels : sizes_.channels),
        passes_(schedule.pass_channels ? sizes_.k() / pass_channels_ : 1),
        staged_(w_.k.shared("tile", w_.dtype(), tile_size_ * (passes_ == 1 ? 1 : schedule.row_tiles))) {}

  Scheduled build() {
    batch_ = sizes_.batch.unflatten(w_.group(schedule_.shares_rows ? 1 : 2, sizes_.batch.elements()));
    take_block(w_, sizes_, schedule_.tile.rows == 1 ? 1 : schedule_.tile.rows * schedule_.row_tiles);
    const Dim rows = schedule_.tile.rows == 1 ? 1 : sizes_.m();
    const EvenSplit tiles{ceil_div(rows, row_step()), ceil_div(rows, schedule_.tile.rows)};
    const int halves = schedule_.shares_rows ? 2 : 1;
    const EvenSplit blocks{tiles.parts, ceil_div(tiles.parts, int64_t{schedule_.row_tiles} * halves) * halves};
    const Dim column_tiles = ceil_div(sizes_.n, width_);
    const Dim block = w_.group(schedule_.shares_rows ? 2 : 1, blocks.parts);
    const Dim first_column = w_.group(0, ceil_div(column_tiles, schedule_.column_tiles)) * schedule_.column_tiles;
    const Dim first_tile = opaque(blocks.start(block), tiles.parts);

    pace_ = opaque(ceil_div(kPanelWidth, max(blocks.shortest(), 1)), kPanelWidth + 1);

    const Shape counts = {blocks.length(block), passes_, min(schedule_.column_tiles, column_tiles - first_column)};
    const Ints order = schedule_.rows_outside ? Ints{0, 1, 2} : Ints{2, 1, 0};
    w_.for_each(counts.pick(order), [&](const Index& position) {
      turn_ = position[order[0]];
      pass_ = position[1];
      column_tile_ = w_.bounded(first_column + position[order[2]], column_tiles);
      const Dim first_row = opaque(tiles.start(first_tile + turn_) * row_step(), rows);
      const Dim count = tiles.length(first_tile + turn_) * row_step();
      run_tile(rows, first_row,
               opaque(row_step() == 1 ? count : min(count, rows - first_row), schedule_.tile.rows + 1));
    });
    return w_.finish(to_string(w_.anchor().op));
  }

 private:
  // Spares the algebra an expression that it could not simplify anyway.
  Dim opaque(const Dim& dim, const Dim& limit) { return dim.is_constant() ? dim : w_.bind(w_.value(dim), limit); }

  // A tile is full, or this many rows short. Two suits batches of 2, 4 and 8, and wastes at most a row of any other.
  int row_step() const {
    const int height = schedule_.tile.rows;
    const bool is_float = w_.input_node(0).op != OpKind::Quantize;
    return is_float && !sizes_.m().is_constant() && sizes_.fewest_rows() < height && height % 2 == 0 && height > 2 ? 2
                                                                                                                   : 1;
  }

  void run_tile(const Dim& rows, const Dim& first_row, const Dim& count) {
    const auto multiply_rows = [&](int height, bool is_full) {
      multiply(tile_rows(first_row, is_full ? height : count, height));
    };
    const auto in_last_pass = [&](const Builder::Block& body) {
      passes_ == 1 ? body() : w_.k.when(w_.below(passes_ - 2, pass_), body);
    };

    if (schedule_.prefetches_results) in_last_pass([&] { prefetch_results(first_row, count); });
    const int height = schedule_.tile.rows;
    if (rows % height == 0) {
      multiply_rows(height, true);
    } else if (sizes_.fewest_rows() >= kManyRows || weights_.op == OpKind::Unpack) {  // Or its code is long.
      multiply_rows(height, false);
    } else {
      const int shorter = height - row_step();
      w_.k.when(
          w_.below(shorter, count), [&] { multiply_rows(height, row_step() == 1); },
          [&] { multiply_rows(shorter, false); });
    }
    in_last_pass([&] { write_out(first_row, count); });
  }

  // Between passes, each tile of the block keeps its own accumulators.
  Dim staged_at(const Dim& row, const Dim& column) const {
    return (passes_ == 1 ? 0 : turn_ * tile_size_) + row * width_ + column;
  }

  // Rows beyond `count` repeat the last one, and are not written out.
  std::vector<Index> tile_rows(const Dim& first, const Dim& count, int height) {
    const Dim total = sizes_.m();
    std::vector<Index> rows(height);
    for (int row = 0; row < height; ++row) {
      const bool is_real = row == 0 || proves_below(row, count);
      rows[row] =
          sizes_.row_index(is_real ? w_.bounded(first + row, total) : opaque(first + min(row, count - 1), total));
    }
    return rows;
  }

  // Each vector's first column. The last panel is padded, but a wide tile could still reach beyond it.
  std::vector<Dim> tile_columns() {
    const int width = schedule_.tile.vectors;
    const Dim stored = ceil_div(sizes_.n, kPanelWidth) * (kPanelWidth / lanes_);
    std::vector<Dim> columns(width);
    for (int vector = 0; vector < width; ++vector) {
      const Dim position = column_tile_ * width + vector;
      columns[vector] = (stored % width == 0 ? position : opaque(min(position, stored - 1), stored)) * lanes_;
    }
    return columns;
  }

  // While the tiles of a block take turns on one pass's weights, each fetches its part of the next one's.
  void prefetch_weights(const Dim& step, bool is_near) {
    const Dim k = sizes_.k(), steps = k / passes_;
    const Dim start = storage_offset(weights_, broadcast_index(weights_.type.shape, sizes_.b_index(batch_, 0, 0)));
    const Dim next = opaque(pass_ + 1, passes_ + 1), first_column = (column_tile_ + next / passes_) * width_;
    const Dim part =
        start + first_column * k + (next % passes_ * kPanelWidth + min(turn_ * pace_, kPanelWidth)) * steps;
    for (int64_t column = 0; column < width_; column += kPanelWidth) {
      w_.buffer(w_.anchor().inputs[1]).prefetch(w_.value(part + column * k + step * pace_), is_near);
    }
  }

  // One row's panels are streams from memory, too short for the processor to see coming. Each goes on in the next tile.
  void prefetch_streams(const Dim& step) {
    const Dim k = ceil_div(sizes_.k(), sizes_.depth) * sizes_.depth;
    const Dim ahead = step + min(kStreamLead / kPanelWidth / size_of(weights_.type.dtype), k);
    const Index first = sizes_.b_index(batch_, 0, 0);
    const Dim start = storage_offset(weights_, broadcast_index(weights_.type.shape, first)) + column_tile_ * width_ * k;
    const Value jump = select(w_.below(ahead, k), 0, w_.value(k * (width_ - kPanelWidth)));
    const Value position = w_.value(start + ahead * kPanelWidth) + jump;
    for (int64_t column = 0; column < width_; column += kPanelWidth) {
      w_.buffer(w_.anchor().inputs[1]).prefetch(position + w_.value(column * k), true);
    }
  }

  void prefetch_results(const Dim& first_row, const Dim& count) {
    w_.for_range(count, [&](const Dim& row) {
      for (int64_t column = 0; column < width_; column += kPanelWidth)
        w_.prefetch_output(result_index(first_row + row, column));
    });
  }

  void multiply(const std::vector<Index>& rows) {
    std::vector<Dim> columns = tile_columns();
    w_.with_lanes(lanes_, [&](const Dim& lane) {
      for (Dim& column : columns) column = column + lane;
      const auto place = [&](int row, int vector) { return w_.value(staged_at(row, int64_t{vector} * lanes_)); };
      const Tile tile(w_, {static_cast<int>(rows.size()), schedule_.tile.vectors},
                      [&](int, int) { return w_.number(0); });
      if (w_.anchor().attributes.has_quads() && w_.target.has_byte_dot)
        excess_.emplace(w_, TileShape{1, schedule_.tile.vectors}, [&](int, int) { return w_.number(0); });
      if (passes_ != 1) {
        w_.k.when(w_.below(0, pass_), [&] {
          tile.for_accumulators([&](int row, int vector) {
            tile.accumulator(row, vector).set(staged_.load(place(row, vector), lanes_));
          });
        });
      }
      if (w_.input_node(0).op == OpKind::Quantize) {
        std::vector<Index> starts = rows;
        for (Index& row : starts) row = sizes_.a_index(batch_, row, {}, 0);
        for (Dim& column : columns) column = sizes_.first_column() + column;
        add_byte_products(w_, tile, starts, columns, schedule_.decodes_once ? std::optional(turn_) : std::nullopt);
      } else if (passes_ == 1) {
        w_.for_each(sizes_.taps, [&](const Index& tap) {
          add_products(tile, rows, columns, tap, 0, sizes_.taps.flatten(tap) * sizes_.channels);
        });
      } else {
        const Index at = sizes_.taps.append({sizes_.channels / pass_channels_}).unflatten(pass_);
        add_products(tile, rows, columns, at.drop_back(1), at[-1] * pass_channels_, 0);
      }
      tile.for_accumulators([&](int row, int vector) {
        const Value sum = tile.accumulator(row, vector).get();
        staged_.store(place(row, vector), excess_ ? sum - excess_->accumulator(0, vector) : sum, lanes_);
      });
    });
  }

  // Of one tap, from `first_channel` on. The pass has taken `steps_done` before.
  void add_products(const Tile& tile, const std::vector<Index>& rows, const std::vector<Dim>& columns, const Index& tap,
                    const Dim& first_channel, const Dim& steps_done) {
    const int64_t depth = sizes_.depth;
    const auto add_step = [&](const Dim& step, bool is_whole = true) {
      const Dim offset = step * depth, k = pass_ * pass_channels_ + steps_done + offset;
      add_outer_product(
          tile, [&](int row) { return sizes_.a_index(batch_, rows[row], tap, first_channel + offset); },
          [&](int vector) { return sizes_.b_index(batch_, k, columns[vector]); }, is_whole);
    };
    const bool prefetches = schedule_.prefetches && !schedule_.rows_outside && weights_.op == OpKind::Pack;
    // The fewer tiles take turns, the more lines each must fetch.
    const int64_t steps_per_line =
        std::max<int64_t>(kLineBytes / (kPanelWidth * depth * size_of(weights_.type.dtype)), 1);
    const bool is_short = std::ssize(rows) < schedule_.tile.rows;
    const int64_t interval = row_step() > 1 && is_short ? steps_per_line : width_ > kPanelWidth ? 4 : 2;
    const int unroll = schedule_.unroll;
    const Dim steps = pass_channels_ / depth, rounds = steps / unroll;
    w_.for_range(rounds, [&](const Dim& round) {
      for (int i = 0; i < unroll; ++i) {
        const Dim step = round * unroll + i;
        if (prefetches && schedule_.tile.rows == 1) {
          if (i % steps_per_line == 0) prefetch_streams(pass_ * pass_channels_ + steps_done + step * depth);
        } else if (prefetches && i % interval == 0) {
          prefetch_weights(steps_done + step * depth, is_short && row_step() > 1 && steps_per_line > 1);
        }
        add_step(step);
      }
    });
    w_.for_range(steps % unroll, [&](const Dim& i) { add_step(rounds * unroll + i); });
    if (pass_channels_ % depth != 0) w_.k.when(w_.below(0, pass_channels_ % depth), [&] { add_step(steps, false); });
  }

  // Of as many channels as the panels are deep, unless the channels end first.
  void add_outer_product(const Tile& tile, const std::function<Index(int row)>& in_a,
                         const std::function<Index(int vector)>& in_b, bool is_whole) {
    if (excess_) {
      const Value sign_bits = w_.k.literal({DType::I32}, kEachSignBit);
      const auto weights = [&](int vector) { return w_.input(1, in_b(vector)); };
      excess_->add_product([&](int) { return sign_bits; }, weights, DType::I8);
      return tile.add_product([&](int row) { return w_.input(0, in_a(row)) ^ sign_bits; }, weights, DType::I8);
    }
    if (sizes_.depth == 1) {
      return tile.add_product([&](int row) { return w_.input(0, in_a(row)); },
                              [&](int vector) { return w_.input(1, in_b(vector)); }, integers_in_words(w_.anchor()));
    }
    const auto weights = [&](int vector) { return w_.input_words(1, in_b(vector), -2); };
    if (w_.input_node(0).type.dtype != DType::F32) {
      return tile.add_product([&](int row) { return w_.input_words(0, in_a(row), -1, is_whole); }, weights,
                              weights_.type.dtype);
    }
    for (int half = 0; half < (is_whole ? 2 : 1); ++half) {
      tile.add_product([&](int row) { return w_.input(0, in_a(row).with(-1, in_a(row)[-1] + half)); },
                       [&](int vector) { return bf16_in(weights(vector), half); });
    }
  }

  Index result_index(const Dim& row, const Dim& column) {
    return sizes_.result_index(batch_, sizes_.row_index(w_.bounded(row, sizes_.m())),
                               w_.bounded(column_tile_ * width_ + column, sizes_.n));
  }

  void write_out(const Dim& first_row, const Dim& count) {
    // Each step of a polynomial waits for the last, so a few vectors take little longer than one.
    int lanes = lanes_ * (has_polynomial_ ? kAbreastInPolynomial : 1);
    while (lanes > lanes_ && (width_ % lanes != 0 || sizes_.n % lanes != 0)) lanes /= 2;
    const Dim vectors = min(schedule_.tile.vectors, sizes_.n / lanes_ - column_tile_ * schedule_.tile.vectors);
    const Dim columns = sizes_.n % width_ == 0   ? width_
                        : sizes_.n % lanes_ == 0 ? vectors * lanes_
                                                 : min(width_, sizes_.n - column_tile_ * width_);
    w_.for_range(count, [&](const Dim& row) {
      w_.for_lanes(columns, lanes, [&](const Dim& column) {
        w_.output(result_index(first_row + row, column), w_.load(staged_, staged_at(row, column)));
      });
    });
  }

  GroupWriter w_;
  const MatmulSchedule& schedule_;
  Contraction sizes_;
  const Node& weights_;
  int lanes_;
  int64_t width_;
  bool has_polynomial_;
  int64_t tile_size_;
  Dim pass_channels_, passes_;
  Buffer staged_;
  // Arm multiplies only bytes of one signedness, so A's are lowered by 128. These are the sums that this gives for
  // zeros.
  std::optional<Tile> excess_;
  Index batch_;
  Dim column_tile_, pass_, turn_;  // The last is the tile's number in its block.
  Dim pace_;                       // Elements of each panel to prefetch in each step of the inner loop.
};

}  // namespace

Scheduled schedule_matmul(const Graph& graph, const Group& group, const Target& target,
                          const MatmulSchedule& schedule) {
  return MatmulTemplate(graph, group, target, schedule).build();
}

}  // namespace rlxc
