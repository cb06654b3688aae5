// Matrix instructions with a known lane map. Operands are made of small matrices of 8 rows of 16 bytes, of which thread
// t holds word t % 4 of row t / 4. One instruction multiplies four of those (two down, two along the depth) by two, and
// adds to 16 x 8 sums, of which thread t holds columns 2 * (t % 4) and the next, in rows t / 4 and t / 4 + 8.
//
// So two neighbouring blocks of sums, narrowed to 16 bits, already lie as a left operand must. That is what lets
// attention keep its scores in registers.

#include "compiler/schedule/simt/tile_mma.h"

namespace rlxc {
namespace {

constexpr int kSide = 8;  // Rows of a small matrix, and columns of sums.
constexpr int kWarp = 32;

class MappedMma : public TileMma {
 public:
  MappedMma(GroupWriter& w, const BlockShape& shape, bool is_transposed, Grid grid, Index corner)
      : TileMma(w, shape, is_transposed, std::move(grid)), corner_(std::move(corner)) {}

  SharedTile left_tile(int depth) const override { return swizzled(plain_left(depth)); }

  SharedTile right_tile(int depth) const override {
    SharedTile tile = plain_right(depth);
    if (!reads_words(tile)) return swizzled(tile);
    tile.padding = kSide;
    return tile;
  }

  void add(const SharedTile& left, const SharedTile& right) override {
    multiply(right, left.columns, [&](int i, int depth) {
      return load_matrices(left, corner_[0] + i * kSide + lane() % 16, depth + lane() / 16 * left.chunk(), false);
    });
  }

  void take_left(const TileMma& source) override { source_ = &source; }

  void add_taken(const SharedTile& right) override {
    multiply(right, source_->grid().vectors * kSide, [&](int i, int depth) {
      std::vector<Value> words(4);
      for (int word = 0; word < 4; ++word) {
        const Value pair = source_->cell(i + word % 2, depth / kSide + word / 2).get();
        words[word] = pack_halves(pair, right.dtype);
      }
      return vector_of(words);
    });
  }

 private:
  static SharedTile swizzled(SharedTile tile) {
    tile.is_swizzled = true;
    return tile;
  }

  // Only 16-bit elements can be transposed on their way to registers.
  bool reads_words(const SharedTile& right) const { return !is_transposed_ && size_of(right.dtype) == 4; }
  Dim lane() const { return w_.thread() % kWarp; }

  Value load_matrices(const SharedTile& tile, const Dim& row, const Dim& column, bool transposes) {
    return tile.buffer.load_matrices(tile.index(w_, row, column), transposes);
  }

  // Two words for the columns of cell j, and two for those of cell j + 1.
  Value load_right(const SharedTile& right, int j, int depth) {
    const Dim column = corner_[1] + j * kSide;
    if (is_transposed_) {
      return load_matrices(right, column + lane() / 16 * kSide + lane() % kSide,
                           depth + lane() / kSide % 2 * right.chunk(), false);
    }
    if (!reads_words(right)) return load_matrices(right, depth + lane() % 16, column + lane() / 16 * kSide, true);
    std::vector<Value> words(4);
    for (int word = 0; word < 4; ++word) {
      const Value at = right.index(w_, depth + lane() % 4 + word % 2 * 4, column + lane() / 4 + word / 2 * kSide);
      words[word] = bitcast(right.buffer.load(at), DType::U32);
    }
    return vector_of(words);
  }

  void multiply(const SharedTile& right, int total_depth, const std::function<Value(int i, int depth)>& left_at) {
    const auto pair = [](Value x, int which) { return vector_of({lane_of(x, 2 * which), lane_of(x, 2 * which + 1)}); };
    for (int depth = 0; depth < total_depth; depth += shape_.matrix->depth) {
      std::vector<Value> lefts(grid_.rows);
      for (int i = 0; i < grid_.rows; i += 2) lefts[i] = left_at(i, depth);
      Value rights;
      for (int j = 0; j < grid_.vectors; ++j) {
        if (j % 2 == 0) rights = load_right(right, j, depth);
        for (int i = 0; i < grid_.rows; i += 2) {
          const Value upper = cell(i, j).get(), lower = cell(i + 1, j).get();
          const Value before = vector_of({lane_of(upper, 0), lane_of(upper, 1), lane_of(lower, 0), lane_of(lower, 1)});
          const Value after = multiply_matrices(lefts[i], pair(rights, j % 2), before, right.dtype);
          cell(i, j).set(pair(after, 0));
          cell(i + 1, j).set(pair(after, 1));
        }
      }
    }
  }

  Index corner_;
  const TileMma* source_ = nullptr;
};

}  // namespace

std::unique_ptr<TileMma> make_mapped_mma(GroupWriter& w, const BlockShape& shape, bool is_transposed) {
  const Index corner = subgroup_corner(w, shape);
  const TileMma::Grid grid{.first_row = corner[0] + w.thread() % kWarp / 4,
                           .first_column = corner[1] + w.thread() % 4 * 2,
                           .row_step = kSide,
                           .column_step = kSide,
                           .rows = shape.rows / shape.row_workers / kSide,
                           .vectors = shape.columns / shape.column_workers / kSide,
                           .lanes = 2,
                           .row_team = {4}};
  return std::make_unique<MappedMma>(w, shape, is_transposed, grid, corner);
}

}  // namespace rlxc
