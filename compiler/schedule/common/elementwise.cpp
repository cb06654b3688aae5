#include "compiler/graph/indexing.h"
#include "compiler/schedule/common/templates.h"

namespace rlxc {

// Vectors run along the last axis or, where that is short, along as many trailing axes as stay contiguous.
Scheduled schedule_elementwise(const Graph& graph, const Group& group, const Target& target) {
  const Shape& shape = graph[group.root()].type.shape;
  int last = std::max(shape.rank() - 1, 0);
  while (last > 0 && shape[last] == 1) --last;
  const bool is_short = target.is_simt() || (shape.rank() > 0 && proves_below(shape[last], 4 * int64_t{target.lanes}));
  for (int split = is_short ? 0 : last;; ++split) {
    GroupWriter w(graph, group, target);
    const Shape columns = shape.drop_front(split);
    w.for_elements(shape.slice(0, split), columns.elements(), 1, [&](const Index& row, const Dim& column) {
      const Index index = row.append(columns.unflatten(column));
      w.store_root(shape.flatten(index), w.element(group.root(), index));
    });
    if (split == last || w.scattered_accesses == 0) return w.finish("elementwise");
  }
}

// Writes the panels in order, with zeros in the columns beyond the matrix.
Scheduled schedule_pack(const Graph& graph, const Group& group, const Target& target) {
  const Shape stored = storage_shape(graph[group.root()]);
  const int width = static_cast<int>(stored[-1].offset());
  for (int lanes = std::min(target.lanes, width);; lanes = 1) {
    GroupWriter w(graph, group, target);
    const Dim columns = w.shape()[-1];
    const auto copy = [&](const Index& place, const Dim& offset) {
      const Dim column = place[-2] * width + offset;
      const auto read = [&] { return w.input(0, place.drop_back(2).append({place[-1], w.bounded(column, columns)})); };
      const Value x = columns % width == 0 ? read() : w.guarded(w.below(column, columns), read, w.number(0));
      w.store_root(stored.flatten(place.append({offset})), x);
    };
    if (target.is_simt()) {
      w.for_elements(stored.drop_back(1), width, 1, copy);
      return w.finish("pack");
    }
    w.for_rows(stored.drop_back(2), stored[-2] * width, [&](const Index& panel) {
      w.for_range(stored[-2], [&](const Dim& row) {
        w.for_lanes(width, lanes, [&](const Dim& offset) { copy(panel.append({row}), offset); });
      });
    });
    // A transposing copy gains nothing from vectors but a longer compile.
    if (lanes == 1 || w.scattered_accesses == 0) return w.finish("pack");
  }
}

}  // namespace rlxc
