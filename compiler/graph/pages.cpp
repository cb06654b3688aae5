#include "compiler/graph/pages.h"

#include <algorithm>

#include "compiler/graph/build.h"

namespace rlxc {

Shape paged_shape(const Shape& pool, const Shape& table, int64_t axis) {
  return pool.with(0, table[0]).with(axis, table[1] * pool[axis]);
}

Tensor paged(Tensor pool, Tensor table, int64_t axis) { return make(OpKind::Paged, {pool, table}, AxisAttrs{axis}); }

Tensor update_pages(Tensor pool, Tensor table, Tensor values, Tensor positions, UpdateAttrs attrs) {
  attrs.is_paged = true;
  return make(OpKind::Update, {pool, values, positions, table}, attrs);
}

int64_t page_at(const ExactArray& table, int64_t pages, int64_t sequence, int64_t column) {
  const auto distance = static_cast<uint64_t>(table.at({sequence, column}).integer);
  return static_cast<int64_t>(std::min<uint64_t>(distance + sequence * table.shape[1] + column, pages - 1));
}

Scalar eval_paged(const Evaluation& e, const Ints& index) {
  const int64_t axis = e.attrs<AxisAttrs>().axis, rows = e[0].shape[axis];
  Ints source = index;
  source[0] = page_at(e[1], e[0].shape[0], index[0], index[axis] / rows);
  source[axis] %= rows;
  return e[0].at(source);
}

}  // namespace rlxc
