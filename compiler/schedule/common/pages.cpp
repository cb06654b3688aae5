#include "compiler/schedule/common/pages.h"

#include "compiler/graph/indexing.h"

namespace rlxc {
namespace {

// A negative one counts as too large.
Value below_limit(GroupWriter& w, Value x, const Dim& limit) {
  const DType bits = unsigned_like(w.target.index_type);
  return bitcast(smaller(bitcast(x, bits), bitcast(w.value(limit - 1), bits)), w.target.index_type);
}

}  // namespace

// Templates also ask for rows that they will not touch. So the entry is clamped, and its load needs no mask.
Index in_pool(GroupWriter& w, const Shape& pool, NodeId table, int64_t axis, const Index& index) {
  const Shape& entries = w.graph()[table].type.shape;
  const Dim row = w.expand(index[axis]), column = entries[1] == 1 ? 0 : row / pool[axis];
  const Value entry = below_limit(w, w.value(entries.flatten({index[0], column})), entries.elements());
  const Value distance = cast(w.buffer(table).load(entry, entry.type.lanes), w.target.index_type);
  const Dim page = w.bind(below_limit(w, entry + distance, pool[0]), pool[0]);
  return index.with(0, page).with(axis, entries[1] == 1 ? index[axis] : row % pool[axis]);
}

Dim update_row(GroupWriter& w, const Node& update, const Index& index) {
  const auto shape = [&](size_t input) -> const Shape& { return w.graph()[update.inputs[input]].type.shape; };
  const auto [axis, wraps, is_paged] = update.attrs<UpdateAttrs>();
  const Dim rows = shape(0)[axis] * (is_paged ? shape(3)[1] : 1), room = rows - shape(1)[axis];
  const Value position = larger(w.element(update.inputs[2], broadcast_index(shape(2), {index[0]})), 0);
  if (!wraps) return w.bind(cast(smaller(position, w.argument(room)), w.target.index_type), room + 1) + index[axis];
  const Value start = position % w.argument(max(rows, 1));
  return w.wrapped(w.bind(cast(start, w.target.index_type), rows) + index[axis], rows);
}

Dim update_offset(GroupWriter& w, const Node& update, const Index& index) {
  const auto [axis, wraps, is_paged] = update.attrs<UpdateAttrs>();
  const Index place = index.with(axis, update_row(w, update, index));
  return update.type.shape.flatten(is_paged ? in_pool(w, update.type.shape, update.inputs[3], axis, place) : place);
}

}  // namespace rlxc
