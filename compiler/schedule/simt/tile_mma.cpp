#include "compiler/schedule/simt/tile_mma.h"

namespace rlxc {

std::unique_ptr<TileMma> TileMma::make(GroupWriter& w, const BlockShape& shape, bool is_transposed) {
  const auto make = !shape.matrix ? make_scalar_mma : w.target.has_lane_map ? make_mapped_mma : make_fragment_mma;
  return make(w, shape, is_transposed);
}

Index subgroup_corner(const GroupWriter& w, const BlockShape& shape) {
  const Dim subgroup = w.thread() / w.target.subgroup_size;
  return {subgroup / shape.column_workers * (shape.rows / shape.row_workers),
          subgroup % shape.column_workers * (shape.columns / shape.column_workers)};
}

SharedTile TileMma::plain_right(int depth) const {
  return {"right", operand_type(), is_transposed_ ? shape_.columns : depth, is_transposed_ ? depth : shape_.columns};
}

void TileMma::start() {
  for_cells([&](int, int) { cells_.push_back(w_.k.var(w_.number(0), grid_.lanes)); });
  start_pending();
}

void TileMma::take_left(const TileMma& source) {
  const Grid& from = source.grid();
  taken_ = plain_left(source.shape_.columns);
  taken_.name = "weights";
  taken_.padding = 8;  // The width of a row's team, so that the stores of neighbouring rows miss each other.
  taken_.allocate(w_);
  source.for_cells([&](int i, int j) {
    taken_.buffer.store(taken_.index(w_, from.row(i), from.column(j)), cast(source.cell(i, j), taken_.dtype),
                        from.lanes);
  });
}

void TileMma::for_cells(const std::function<void(int, int)>& body) const {
  for (int cell = 0; cell < grid_.rows * grid_.vectors; ++cell) body(cell / grid_.vectors, cell % grid_.vectors);
}

}  // namespace rlxc
