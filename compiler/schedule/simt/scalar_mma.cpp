// Register blocking. A thread reads four steps along K at once from each of its rows, so that every read of shared
// memory is a whole vector. Neighbouring threads share their rows, which is a broadcast, and take neighbouring columns.

#include "compiler/schedule/common/contraction.h"
#include "compiler/schedule/simt/tile_mma.h"

namespace rlxc {
namespace {

constexpr int kLanes = 4;

TileMma::Grid grid_for(const Dim& thread, const BlockShape& shape, bool is_transposed) {
  const int lanes = is_transposed ? 1 : kLanes;  // A transposed operand's vectors run along K.
  return {.first_row = thread / shape.n_workers % shape.m_workers,
          .first_column = thread % shape.n_workers * lanes,
          .row_step = shape.m_workers,
          .column_step = shape.n_workers * lanes,
          .rows = shape.m / shape.m_workers,
          .vectors = shape.n / shape.n_workers / lanes,
          .lanes = lanes,
          .row_team = {shape.n_workers}};
}

class ScalarMma : public TileMma {
 public:
  ScalarMma(GroupWriter& w, const BlockShape& shape, bool is_transposed)
      : TileMma(w, shape, is_transposed, grid_for(w.thread(), shape, is_transposed)) {}

  SharedTile a_tile(int k) const override { return plain_a(k); }

  SharedTile b_tile(int k) const override {
    SharedTile tile = plain_b(k);
    if (is_transposed_ && k / kLanes % 2 == 0) tile.padding = kLanes;  // An odd number of chunks in a row.
    return tile;
  }

  void add(const SharedTile& a, const SharedTile& b) override {
    const std::optional<DType> in_words = integers_in_words(w_.anchor());
    const int share = depth_of(a) / shape_.split_k;
    const Dim split = w_.thread() / (shape_.m_workers * shape_.n_workers);
    w_.for_range(share / kLanes, [&](const Dim& turn) {
      const Dim k = split * share + turn * kLanes;
      std::vector<Value> rows(grid_.rows);
      for (int i = 0; i < grid_.rows; ++i)
        rows[i] = shape_.is_a_transposed ? read_down(a, k, grid_.row(i)) : read(a, grid_.row(i), k);
      for (int j = 0; j < grid_.vectors; ++j) {
        const Value column = is_transposed_ ? read(b, grid_.column(j), k) : Value();
        for (int step = 0; step < kLanes; ++step) {
          const Value factor = column ? lane_of(column, step) : read(b, k + step, grid_.column(j));
          for (int i = 0; i < grid_.rows; ++i)
            accumulator(i, j).set(multiply_add(lane_of(rows[i], step), factor, accumulator(i, j).get(), in_words));
        }
      }
    });
  }

  void settle() override {
    const Team split_k{shape_.split_k, shape_.m_workers * shape_.n_workers};
    for_accumulators(
        [&](int i, int j) { accumulator(i, j).set(w_.reduce_among(accumulator(i, j).get(), split_k, std::plus<>())); });
  }

 private:
  Value read(const SharedTile& tile, const Dim& row, const Dim& column) {
    return tile.buffer.load(tile.index(w_, row, column), kLanes);
  }
  Value read_down(const SharedTile& tile, const Dim& row, const Dim& column) {
    std::vector<Value> lanes(kLanes);
    for (int i = 0; i < kLanes; ++i) lanes[i] = tile.buffer.load(tile.index(w_, row + i, column));
    return vector_of(lanes);
  }
};

}  // namespace

std::unique_ptr<TileMma> make_scalar_mma(GroupWriter& w, const BlockShape& shape, bool is_transposed) {
  return std::make_unique<ScalarMma>(w, shape, is_transposed);
}

}  // namespace rlxc
