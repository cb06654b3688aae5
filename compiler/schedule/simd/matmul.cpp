// Matmul, GEMV and convolution. The inputs are read where they lie, a scalar at a time, so only the weights are packed.
// A finished tile goes through a small buffer, so that the fused epilogue is compiled once, as a loop, and not once for
// each register.

#include "compiler/graph/indexing.h"
#include "compiler/schedule/common/contraction.h"
#include "compiler/schedule/simd/byte_product.h"
#include "compiler/schedule/simd/tile.h"

namespace rlxc {
namespace {

constexpr int64_t kManyRows = 192;  // From here, a partly empty tile wastes too little to deserve its own code.

// `total` items in `parts` runs whose lengths differ by at most one.
struct EvenSplit {
  Dim total, parts;

  Dim shortest() const { return total / max(parts, 1); }
  Dim start(const Dim& part) const { return part * shortest() + min(part, total % max(parts, 1)); }
  Dim length(const Dim& part) const { return start(part + 1) - start(part); }
};

class MatmulTemplate {
 public:
  MatmulTemplate(const Graph& graph, const Group& group, const Target& target, const MatmulSchedule& schedule)
      : w_(graph, group, target),
        schedule_(schedule),
        sizes_(graph, w_.anchor()),
        weights_(graph[w_.anchor().inputs[1]]),
        lanes_(target.lanes),
        width_(int64_t{schedule.tile.vectors} * lanes_),
        staged_(w_.k.shared("tile", w_.dtype(), schedule.tile.rows * width_)) {}

  Scheduled build() {
    const Dim rows = schedule_.tile.rows == 1 ? 1 : sizes_.rows.elements();
    const EvenSplit tiles{rows, ceil_div(rows, schedule_.tile.rows)};
    const EvenSplit blocks{tiles.parts, ceil_div(tiles.parts, schedule_.row_tiles)};
    const Dim column_tiles = ceil_div(sizes_.columns, width_);
    batch_ = sizes_.batch.unflatten(w_.group(2, sizes_.batch.elements()));
    const Dim block = w_.group(1, blocks.parts);
    const Dim first_column = w_.group(0, ceil_div(column_tiles, schedule_.column_tiles)) * schedule_.column_tiles;
    const Dim first_tile = opaque(blocks.start(block), tiles.parts);

    pace_ = opaque(ceil_div(width_, max(blocks.shortest(), 1)), width_ + 1);

    const Shape counts = {blocks.length(block), min(schedule_.column_tiles, column_tiles - first_column)};
    const Ints order = schedule_.rows_outside ? Ints{0, 1} : Ints{1, 0};
    w_.for_each(counts.pick(order), [&](const Index& position) {
      const Dim& tile = position[order[0]];
      const Dim column_tile = w_.bounded(first_column + position[order[1]], column_tiles);
      const Dim first_row = opaque(tiles.start(first_tile + tile), rows);
      const Dim count = opaque(tiles.length(first_tile + tile), schedule_.tile.rows + 1);
      const auto multiply_rows = [&](int height, bool is_full) {
        multiply(tile_rows(first_row, is_full ? height : count, height), column_tile, tile);
      };

      const int height = schedule_.tile.rows;
      if (rows % height == 0) {
        multiply_rows(height, true);
      } else if (sizes_.fewest_rows() >= kManyRows || weights_.op == OpKind::Unpack) {  // Or its code is long.
        multiply_rows(height, false);
      } else {
        w_.k.when(
            w_.below(count, height), [&] { multiply_rows(height - 1, false); }, [&] { multiply_rows(height, true); });
      }
      write_out(first_row, count, column_tile);
    });
    return w_.finish(to_string(w_.anchor().op));
  }

 private:
  // Spares the algebra an expression that it could not simplify anyway.
  Dim opaque(const Dim& dim, const Dim& limit) { return dim.is_constant() ? dim : w_.bind(w_.value(dim), limit); }

  // Rows beyond `count` repeat the last one, and are not written out.
  std::vector<Index> tile_rows(const Dim& first, const Dim& count, int height) {
    const Dim total = sizes_.rows.elements();
    std::vector<Index> rows(height);
    for (int row = 0; row < height; ++row) {
      const bool is_real = row == 0 || proves_below(row, count);
      rows[row] =
          sizes_.rows.unflatten(is_real ? w_.bounded(first + row, total) : opaque(first + min(row, count - 1), total));
    }
    return rows;
  }

  // Each vector's first column. The last panel is padded, but a wide tile could still reach beyond it.
  std::vector<Dim> tile_columns(const Dim& column_tile) {
    const int width = schedule_.tile.vectors;
    const Dim stored = ceil_div(sizes_.columns, kPanelWidth) * (kPanelWidth / lanes_);
    std::vector<Dim> columns(width);
    for (int vector = 0; vector < width; ++vector) {
      const Dim position = column_tile * width + vector;
      columns[vector] = (stored % width == 0 ? position : opaque(min(position, stored - 1), stored)) * lanes_;
    }
    return columns;
  }

  // While the tiles of a block take turns on one tile's weights, each fetches its part of the next one's.
  void prefetch(const Dim& column_tile, const Dim& turn, const Dim& step) {
    const Dim depth = sizes_.depth();
    const Dim start = storage_offset(weights_, broadcast_index(weights_.type.shape, sizes_.weight_index(batch_, 0, 0)));
    const Dim part = start + ((column_tile + 1) * width_ + min(turn * pace_, width_)) * depth;
    w_.buffer(w_.anchor().inputs[1]).prefetch(w_.value(part + step * pace_));
  }

  void multiply(const std::vector<Index>& rows, const Dim& column_tile, const Dim& turn) {
    std::vector<Dim> columns = tile_columns(column_tile);
    w_.with_lanes(lanes_, [&](const Dim& lane) {
      for (Dim& column : columns) column = column + lane;
      const Tile tile(w_, {static_cast<int>(rows.size()), schedule_.tile.vectors},
                      [&](int, int) { return w_.number(0); });
      if (w_.input_node(0).op == OpKind::Quantize) {
        std::vector<Index> starts = rows;
        for (Index& row : starts) row = sizes_.input_index(batch_, row, {}, 0);
        add_byte_products(w_, tile, starts, columns);
      } else {
        const bool prefetches =
            schedule_.prefetches && !schedule_.rows_outside && rows.size() > 1 && weights_.op == OpKind::Pack;
        add_products(tile, rows, columns, [&](const Dim& step) {
          if (prefetches) prefetch(column_tile, turn, step);
        });
      }
      tile.for_cells([&](int row, int vector) {
        staged_.store(row * width_ + int64_t{vector} * lanes_, tile.sum(row, vector), lanes_);
      });
    });
  }

  void add_products(const Tile& tile, const std::vector<Index>& rows, const std::vector<Dim>& columns,
                    const Indexer::Loop& look_ahead) {
    w_.for_each(sizes_.taps, [&](const Index& tap) {
      const Dim first_step = sizes_.taps.flatten(tap) * sizes_.channels;
      const auto add_channel = [&](const Dim& channel) {
        tile.add_product(
            [&](int row) { return w_.input(0, sizes_.input_index(batch_, rows[row], tap, channel)); },
            [&](int vector) { return w_.input(1, sizes_.weight_index(batch_, first_step + channel, columns[vector])); },
            w_.anchor().attributes.extent == kPaired ? Code::DotPairs : Code::Fma);
      };
      const int unroll = schedule_.unroll;
      const Dim rounds = sizes_.channels / unroll;
      w_.for_range(rounds, [&](const Dim& round) {
        for (int i = 0; i < unroll; ++i) {
          if (i % 2 == 0) look_ahead(first_step + round * unroll + i);
          add_channel(round * unroll + i);
        }
      });
      w_.for_range(sizes_.channels % unroll, [&](const Dim& i) { add_channel(rounds * unroll + i); });
    });
  }

  void write_out(const Dim& first_row, const Dim& count, const Dim& column_tile) {
    const Dim first_column = column_tile * width_;
    const Dim vectors = min(schedule_.tile.vectors, sizes_.columns / lanes_ - column_tile * schedule_.tile.vectors);
    const Dim columns = sizes_.columns % width_ == 0   ? width_
                        : sizes_.columns % lanes_ == 0 ? vectors * lanes_
                                                       : min(width_, sizes_.columns - first_column);
    w_.for_range(count, [&](const Dim& row) {
      const Index at_row = sizes_.rows.unflatten(w_.bounded(first_row + row, sizes_.rows.elements()));
      w_.for_lanes(columns, lanes_, [&](const Dim& column) {
        const Index index = sizes_.result_index(batch_, at_row, w_.bounded(first_column + column, sizes_.columns));
        w_.output(index, w_.load(staged_, row * width_ + column));
      });
    });
  }

  GroupWriter w_;
  const MatmulSchedule& schedule_;
  Contraction sizes_;
  const Node& weights_;
  int lanes_;
  int64_t width_;
  Buffer staged_;
  Index batch_;
  Dim pace_;  // Elements to prefetch in each step of the inner loop.
};

}  // namespace

Scheduled schedule_matmul(const Graph& graph, const Group& group, const Target& target,
                          const MatmulSchedule& schedule) {
  return MatmulTemplate(graph, group, target, schedule).build();
}

}  // namespace rlxc
