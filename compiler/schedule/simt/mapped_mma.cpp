// Matrix instructions with a known lane map. Operands are made of small matrices of 8 rows of 16 bytes, of which thread
// t holds word t % 4 of row t / 4. One instruction multiplies four of those (two down, two along K) by two, and
// adds to 16 x 8 accumulators, of which thread t holds columns 2 * (t % 4) and the next, in rows t / 4 and t / 4 + 8.
//
// So two neighbouring blocks of accumulators, narrowed to 16 bits, already lie as A must. That is what lets
// attention keep its scores in registers.

#include "compiler/schedule/simt/tile_mma.h"

namespace rlxc {
namespace {

constexpr int kSide = 8;  // Rows of a small matrix, and columns of accumulators.
constexpr int kWarp = 32;

class MappedMma : public TileMma {
 public:
  MappedMma(GroupWriter& w, const BlockShape& shape, bool is_transposed, Grid grid, Index corner)
      : TileMma(w, shape, is_transposed, std::move(grid)), corner_(std::move(corner)) {}

  SharedTile a_tile(int k) const override { return swizzled(plain_a(k)); }

  SharedTile b_tile(int k) const override {
    SharedTile tile = plain_b(k);
    if (!reads_words(tile)) return swizzled(tile);
    tile.padding = kSide;
    return tile;
  }

  void add(const SharedTile& a, const SharedTile& b) override {
    multiply(b, depth_of(a), [&](int i, int k) {
      const Dim row = corner_[0] + i * kSide;
      if (shape_.is_a_transposed)
        return load_matrices(a, k + lane() / 16 * kSide + lane() % kSide, row + lane() / kSide % 2 * kSide, true);
      return load_matrices(a, row + lane() % 16, k + lane() / 16 * a.chunk(), false);
    });
  }

  void add_computed(const Words& a, const SharedTile& b) override {
    multiply(b, is_transposed_ ? b.columns : b.rows, a);
  }

  void take_a(const TileMma& source) override { source_ = &source; }

  void add_taken(const SharedTile& b) override {
    multiply(b, source_->grid().vectors * kSide, [&](int i, int k) { return as_operand(*source_, i, k, b.dtype); });
  }

 private:
  static SharedTile swizzled(SharedTile tile) {
    tile.is_swizzled = true;
    return tile;
  }

  // Only 16-bit elements can be transposed on their way to registers.
  bool reads_words(const SharedTile& b) const { return !is_transposed_ && size_of(b.dtype) == 4; }
  Dim lane() const { return w_.thread() % kWarp; }

  Value load_matrices(const SharedTile& tile, const Dim& row, const Dim& column, bool transposes) {
    return tile.buffer.load_matrices(tile.index(w_, row, column), transposes);
  }

  // Two words for the columns of accumulator j, and two for those of the next.
  Value load_b(const SharedTile& b, int j, int k) {
    const Dim column = corner_[1] + j * kSide;
    if (is_transposed_) {
      return load_matrices(b, column + lane() / 16 * kSide + lane() % kSide, k + lane() / kSide % 2 * b.chunk(), false);
    }
    if (!reads_words(b)) return load_matrices(b, k + lane() % 16, column + lane() / 16 * kSide, true);
    std::vector<Value> words(4);
    for (int word = 0; word < 4; ++word) {
      const Value at = b.index(w_, k + lane() % 4 + word % 2 * 4, column + lane() / 4 + word / 2 * kSide);
      words[word] = bitcast(b.buffer.load(at), DType::U32);
    }
    return vector_of(words);
  }

  // The instruction would cut an f32's last bits off, which shrinks every sum. What was 16 bits wide has none to lose.
  Value rounded(Value words, DType dtype, size_t input) const {
    if (dtype != DType::F32 || is_half(w_.input_node(input).type.dtype)) return words;
    return round_to_tf32(bitcast(words, DType::F32));
  }

  void multiply(const SharedTile& b, int total_k, const std::function<Value(int i, int k)>& a_at) {
    const auto pair = [](Value x, int which) { return vector_of({lane_of(x, 2 * which), lane_of(x, 2 * which + 1)}); };
    const DType operands = w_.anchor().attributes.has_quads() ? DType::U8 : b.dtype;
    for (int k = 0; k < total_k; k += shape_.matrix->k) {
      std::vector<Value> a_operands(grid_.rows);
      for (int i = 0; i < grid_.rows; i += 2) a_operands[i] = rounded(a_at(i, k), b.dtype, 0);
      Value b_operands;
      for (int j = 0; j < grid_.vectors; ++j) {
        if (j % 2 == 0) b_operands = rounded(load_b(b, j, k), b.dtype, 1);
        for (int i = 0; i < grid_.rows; i += 2) {
          const Value upper = accumulator(i, j).get(), lower = accumulator(i + 1, j).get();
          const Value before = vector_of({lane_of(upper, 0), lane_of(upper, 1), lane_of(lower, 0), lane_of(lower, 1)});
          const Value after = multiply_matrices(a_operands[i], pair(b_operands, j % 2), before, operands);
          accumulator(i, j).set(pair(after, 0));
          accumulator(i + 1, j).set(pair(after, 1));
        }
      }
    }
  }

  Index corner_;
  const TileMma* source_ = nullptr;
};

}  // namespace

Value TileMma::as_operand(const TileMma& source, int i, int k, DType half) {
  std::vector<Value> words(4);
  for (int word = 0; word < 4; ++word)
    words[word] = pack_halves(source.accumulator(i + word % 2, k / kSide + word / 2).get(), half);
  return vector_of(words);
}

TileMma::Grid mapped_grid(const GroupWriter& w, const BlockShape& shape) {
  const Index corner = subgroup_corner(w, shape);
  return {.first_row = corner[0] + w.thread() % kWarp / 4,
          .first_column = corner[1] + w.thread() % 4 * 2,
          .row_step = kSide,
          .column_step = kSide,
          .rows = shape.m / shape.m_workers / kSide,
          .vectors = shape.n / shape.n_workers / kSide,
          .lanes = 2,
          .row_team = {4}};
}

std::unique_ptr<TileMma> make_mapped_mma(GroupWriter& w, const BlockShape& shape, bool is_transposed) {
  return std::make_unique<MappedMma>(w, shape, is_transposed, mapped_grid(w, shape), subgroup_corner(w, shape));
}

}  // namespace rlxc
