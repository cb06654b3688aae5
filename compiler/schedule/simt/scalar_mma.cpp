// Register blocking. A thread reads four steps of depth at once from each of its rows, so that every read of shared
// memory is a whole vector. Neighbouring threads share their rows, which is a broadcast, and take neighbouring columns.

#include "compiler/schedule/simt/tile_mma.h"

namespace rlxc {
namespace {

constexpr int kLanes = 4;

TileMma::Grid grid_for(const Dim& thread, const BlockShape& shape, bool is_transposed) {
  const int lanes = is_transposed ? 1 : kLanes;  // A transposed operand's vectors run along the depth.
  return {.first_row = thread / shape.column_workers % shape.row_workers,
          .first_column = thread % shape.column_workers * lanes,
          .row_step = shape.row_workers,
          .column_step = shape.column_workers * lanes,
          .rows = shape.rows / shape.row_workers,
          .vectors = shape.columns / shape.column_workers / lanes,
          .lanes = lanes,
          .row_team = {shape.column_workers}};
}

class ScalarMma : public TileMma {
 public:
  ScalarMma(GroupWriter& w, const BlockShape& shape, bool is_transposed)
      : TileMma(w, shape, is_transposed, grid_for(w.thread(), shape, is_transposed)) {}

  SharedTile left_tile(int depth) const override { return plain_left(depth); }

  SharedTile right_tile(int depth) const override {
    SharedTile tile = plain_right(depth);
    if (is_transposed_ && depth / kLanes % 2 == 0) tile.padding = kLanes;  // An odd number of chunks in a row.
    return tile;
  }

  void add(const SharedTile& left, const SharedTile& right) override {
    const int share = left.columns / shape_.split_k;
    const Dim slice = w_.thread() / (shape_.row_workers * shape_.column_workers);
    w_.for_range(share / kLanes, [&](const Dim& turn) {
      const Dim depth = slice * share + turn * kLanes;
      std::vector<Value> rows(grid_.rows);
      for (int i = 0; i < grid_.rows; ++i) rows[i] = read(left, grid_.row(i), depth);
      for (int j = 0; j < grid_.vectors; ++j) {
        const Value column = is_transposed_ ? read(right, grid_.column(j), depth) : Value();
        for (int step = 0; step < kLanes; ++step) {
          const Value factor = column ? lane_of(column, step) : read(right, depth + step, grid_.column(j));
          for (int i = 0; i < grid_.rows; ++i) cell(i, j).set(fma(lane_of(rows[i], step), factor, cell(i, j)));
        }
      }
    });
  }

  void settle() override {
    const Team split_k{shape_.split_k, shape_.row_workers * shape_.column_workers};
    for_cells([&](int i, int j) { cell(i, j).set(w_.reduce_among(cell(i, j).get(), split_k, std::plus<>())); });
  }

 private:
  Value read(const SharedTile& tile, const Dim& row, const Dim& column) {
    return tile.buffer.load(tile.index(w_, row, column), kLanes);
  }
};

}  // namespace

std::unique_ptr<TileMma> make_scalar_mma(GroupWriter& w, const BlockShape& shape, bool is_transposed) {
  return std::make_unique<ScalarMma>(w, shape, is_transposed);
}

}  // namespace rlxc
