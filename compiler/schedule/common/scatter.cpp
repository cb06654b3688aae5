// A task owns a block of rows. It copies them, and then goes through all the updates for those that land there. So no
// atomics are needed, and repeated rows give the same bits in every run.

#include "compiler/schedule/common/templates.h"

namespace rlxc {

Scheduled schedule_scatter(const Graph& graph, const Group& group, const Target& target) {
  constexpr int64_t kFewestRows = 32, kFewestVectors = 64;
  GroupWriter w(graph, group, target);
  const OpKind combine = w.anchor().attributes.combine();
  const Shape& shape = w.shape();
  const Dim rows = shape[1], updates = w.input_shape(2)[1];
  const int lanes = shape[2] == 1 && !target.is_simt() ? target.lanes : 1;  // Of the copy, along the rows.
  // Then the search costs no more than the copy.
  const Dim block = max(updates, lanes > 1 ? kFewestVectors * lanes : kFewestRows);
  w.for_elements({shape[0], ceil_div(rows, block)}, shape[2], block, [&](const Index& task, const Dim& column) {
    const Dim first = task[1] * block, count = min(block, rows - first);
    const auto copy = [&](const Dim& row) {
      const Index index = {task[0], w.bounded(first + row, rows), column};
      w.store_root(shape.flatten(index), w.input(0, index));
    };
    lanes > 1 ? w.for_lanes(count, lanes, copy) : w.for_range(count, copy);
    w.for_range(updates, [&](const Dim& update) {
      const Index source = {task[0], update, column};
      const Value row = w.input(1, source), start = cast(w.value(first), DType::I64);
      const auto apply = [&] {
        const Dim offset = shape.flatten({task[0], w.bind(cast(row, target.index_type), rows), column});
        Value x = w.input(2, source);
        if (combine != OpKind::Update) x = elementwise(combine, {cast(w.load(w.result(), offset), w.dtype()), x});
        w.store_root(offset, x);
        return x;
      };
      w.guarded((row >= start) & (row < start + cast(w.value(count), DType::I64)), apply, w.number(0));
    });
  });
  return w.finish("scatter");
}

}  // namespace rlxc
