#include "compiler/graph/indexing.h"
#include "compiler/schedule/common/templates.h"

namespace rlxc {

// Vectors run along the last axis or, where that is short, along as many trailing axes as stay contiguous.
Scheduled schedule_elementwise(const Graph& graph, const Group& group, const Target& target) {
  const Shape& shape = graph[group.root()].type.shape;
  int last = std::max(shape.rank() - 1, 0);
  while (last > 0 && shape[last] == 1) --last;
  const bool is_short = shape.rank() > 0 && proves_below(shape[last], 4 * int64_t{target.lanes});
  for (int split = is_short ? 0 : last;; ++split) {
    GroupWriter w(graph, group);
    const Shape columns = shape.drop_front(split);
    w.for_rows(shape.slice(0, split), columns.elements(), [&](const Index& row) {
      const auto copy = [&](const Dim& column) {
        const Index index = row.append(columns.unflatten(column));
        w.store_root(shape.flatten(index), w.element(group.root(), index));
      };
      w.for_lanes(columns.elements(), target.lanes, copy, 1);
    });
    if (split == last || w.scattered_accesses == 0) return w.finish("elementwise");
  }
}

// Writes the panels in order, with zeros in the columns beyond the matrix.
Scheduled schedule_pack(const Graph& graph, const Group& group, const Target& target) {
  const Shape stored = storage_shape(graph[group.root()]);
  const int width = static_cast<int>(stored[-1].offset());
  for (int lanes = std::min(target.lanes, width);; lanes = 1) {
    GroupWriter w(graph, group);
    const Dim columns = w.shape()[-1];
    w.for_rows(stored.drop_back(2), stored[-2] * width, [&](const Index& panel) {
      w.for_range(stored[-2], [&](const Dim& row) {
        w.for_lanes(width, lanes, [&](const Dim& offset) {
          const Dim column = panel[-1] * width + offset;
          const auto read = [&] { return w.input(0, panel.drop_back(1).append({row, w.bounded(column, columns)})); };
          const Value x = columns % width == 0 ? read() : w.guarded(w.below(column, columns), read, w.number(0));
          w.store_root(stored.flatten(panel.append({row, offset})), x);
        });
      });
    });
    // A transposing copy gains nothing from vectors but a longer compile.
    if (lanes == 1 || w.scattered_accesses == 0) return w.finish("pack");
  }
}

}  // namespace rlxc
