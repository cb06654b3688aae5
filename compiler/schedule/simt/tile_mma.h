#pragma once

// A block of sums of matrix products, spread over the registers of a workgroup. There are three ways to multiply: with
// scalar units, with opaque fragments, and with matrix instructions whose lane map is known. Each ends with every
// thread holding a grid of cells, so matmul and attention are written once, against that grid.

#include <memory>

#include "compiler/schedule/simt/shared_tile.h"
#include "compiler/schedule/simt/simt.h"

namespace rlxc {

class TileMma {
 public:
  // Which sums a thread holds: `rows` by `vectors` cells, each of `lanes` neighbouring columns.
  struct Grid {
    Dim first_row, first_column;
    int row_step, column_step;
    int rows, vectors, lanes;
    Team row_team;  // The threads that hold the same rows.

    Dim row(int i) const { return first_row + i * row_step; }
    Dim column(int j) const { return first_column + j * column_step; }
  };

  // With `is_transposed`, right operands are [columns, depth].
  static std::unique_ptr<TileMma> make(GroupWriter& w, const BlockShape& shape, bool is_transposed = false);

  TileMma(const TileMma&) = delete;
  TileMma& operator=(const TileMma&) = delete;
  virtual ~TileMma() = default;

  // Tiles laid out so that `add` reads them without bank conflicts. They are not yet allocated.
  virtual SharedTile left_tile(int depth) const = 0;
  virtual SharedTile right_tile(int depth) const = 0;

  void start();  // Declares the sums, as zeros, in the current block.
  virtual void add(const SharedTile& left, const SharedTile& right) = 0;
  virtual void settle() {}  // Brings the cells up to date with what was added.

  // Multiplies by the cells of a product with the same rows. A barrier must come between the two calls.
  virtual void take_left(const TileMma& source);
  virtual void add_taken(const SharedTile& right) { add(taken_, right); }

  const Grid& grid() const { return grid_; }
  const Var& cell(int i, int j) const { return cells_[i * grid_.vectors + j]; }
  void for_cells(const std::function<void(int i, int j)>& body) const;

 protected:
  TileMma(GroupWriter& w, const BlockShape& shape, bool is_transposed, Grid grid)
      : w_(w), shape_(shape), is_transposed_(is_transposed), grid_(std::move(grid)) {}

  virtual void start_pending() {}
  SharedTile plain_left(int depth) const { return {"left", operand_type(), shape_.rows, depth}; }
  SharedTile plain_right(int depth) const;

  GroupWriter& w_;
  BlockShape shape_;
  bool is_transposed_;
  Grid grid_;

 private:
  DType operand_type() const { return shape_.matrix ? shape_.matrix->dtype : w_.dtype(); }

  std::vector<Var> cells_;
  SharedTile taken_;
};

// The first row and column of this subgroup's part of a block.
Index subgroup_corner(const GroupWriter& w, const BlockShape& shape);

std::unique_ptr<TileMma> make_scalar_mma(GroupWriter& w, const BlockShape& shape, bool is_transposed);
std::unique_ptr<TileMma> make_fragment_mma(GroupWriter& w, const BlockShape& shape, bool is_transposed);
std::unique_ptr<TileMma> make_mapped_mma(GroupWriter& w, const BlockShape& shape, bool is_transposed);

}  // namespace rlxc
