#include <algorithm>

#include "compiler/graph/indexing.h"
#include "compiler/schedule/common/pages.h"
#include "compiler/schedule/common/templates.h"

namespace rlxc {

namespace {

constexpr int64_t kSectorBytes = 32, kBandRows = 16;

int scattered_loads_along(const Graph& graph, const Group& group, const Target& target, int axis) {
  GroupWriter w(graph, group, target);
  return w.count_gathers(graph[group.root()].type.shape, axis,
                         [&](const Index& index) { w.element(group.root(), index); });
}

// For a transposing copy: the axis along which its sources, and not its result, are contiguous.
std::optional<int> source_axis(const Graph& graph, const Group& group, const Target& target) {
  const Shape& shape = graph[group.root()].type.shape;
  const auto transposes = [&](NodeId id) { return graph[id].op == OpKind::Transpose; };
  if (std::ranges::none_of(group.nodes, transposes) || shape.rank() < 2 || shape[-1] == 1) return {};
  const int along_result = scattered_loads_along(graph, group, target, shape.rank() - 1);
  for (int axis = 0; along_result > 0 && axis + 1 < shape.rank(); ++axis) {
    if (!proves_below(shape[axis], 4) && scattered_loads_along(graph, group, target, axis) < along_result) return axis;
  }
  return {};
}

// Neighbouring threads take a sector's worth of that axis and then move along the last, so that a subgroup both reads
// and writes whole sectors.
Scheduled schedule_transposing(const Graph& graph, const Group& group, const Target& target, int axis) {
  GroupWriter w(graph, group, target);
  const Shape& shape = graph[group.root()].type.shape;
  const int64_t run = kSectorBytes / std::max(size_of(graph[group.root()].type.dtype), 4);
  const int lanes = w.lanes_along(shape[-1]);
  const Shape tasks = shape.with(axis, ceil_div(shape[axis], run)).with(-1, shape[-1] / lanes).append({run});
  w.for_rows(tasks, 0, [&](const Index& task) {
    const Dim position = task[axis] * run + task[-1];
    w.k.when(w.below(position, shape[axis]), [&] {
      w.with_vector(task[-2] * lanes, shape[-1], lanes, [&](const Dim& column) {
        const Index index = task.drop_back(1).with(axis, w.bounded(position, shape[axis])).with(-1, column);
        for (const NodeId output : group.outputs) w.store_output(output, index);
      });
    });
  });
  Scheduled scheduled = w.finish("transpose");
  // The tasks may outnumber the elements.
  if (target.index_type == DType::I32) scheduled.needs = less(tasks.elements(), kMostNarrowElements);
  return scheduled;
}

// Vectors run along the panels' depth, where weights that are stored [N, K] are contiguous too.
Scheduled schedule_deep_pack(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group, target);
  const Shape stored = storage_type(w.anchor()).shape;
  const Dim rows = w.shape()[-2], columns = w.shape()[-1];
  w.for_elements(stored.drop_back(1), stored[-1], 1, [&](const Index& place, const Dim& offset) {
    const Dim row = place[-2] * stored[-1] + offset, column = place[-3] * stored[-2] + place[-1];
    const auto read = [&] {
      return w.input(0, place.drop_back(3).append({w.bounded(row, rows), w.bounded(column, columns)}));
    };
    const Value has_row = w.below(row, rows), has_column = w.below(column, columns);
    w.store_root(stored.flatten(place.append({offset})), w.guarded(has_row & has_column, read, w.number(0)));
  });
  return w.finish("pack");
}

}  // namespace

// Vectors run along the last axis or, where that is short, along as many trailing axes as stay contiguous.
Scheduled schedule_elementwise(const Graph& graph, const Group& group, const Target& target) {
  if (const auto axis = target.is_simt() ? source_axis(graph, group, target) : std::nullopt) {
    return schedule_transposing(graph, group, target, *axis);
  }
  const Shape& shape = graph[group.root()].type.shape;
  int last = std::max(shape.rank() - 1, 0);
  while (last > 0 && shape[last] == 1) --last;
  const bool is_short = target.is_simt() || (shape.rank() > 0 && proves_below(shape[last], 4 * int64_t{target.lanes}));
  for (int split = is_short ? 0 : last;; ++split) {
    GroupWriter w(graph, group, target);
    const Shape columns = shape.drop_front(split);
    w.for_elements(shape.slice(0, split), columns.elements(), 1, [&](const Index& row, const Dim& column) {
      const Index index = row.append(columns.unflatten(column));
      for (const NodeId output : group.outputs) w.store_output(output, index);
    });
    if (split == last || w.scattered_accesses == 0) return w.finish("elementwise");
  }
}

// Writes the panels in order, with zeros in the columns beyond the matrix.
Scheduled schedule_pack(const Graph& graph, const Group& group, const Target& target) {
  const Node& root = graph[group.root()];
  const int64_t depth = std::get<Panels>(root.layout).depth;
  const bool has_words = depth > 1 && !target.is_simt() && depth * size_of(root.type.dtype) == 4;
  if (depth > 1 && !has_words) return schedule_deep_pack(graph, group, target);
  const Shape stored = storage_type(root).shape.drop_back(has_words ? 1 : 0);
  const int width = static_cast<int>(stored[-1].offset());
  for (int lanes = std::min(target.lanes, width);; lanes = 1) {
    GroupWriter w(graph, group, target);
    const Dim columns = w.shape()[-1];
    const auto copy = [&](const Index& place, const Dim& offset) {
      const Dim column = place[-2] * width + offset;
      const auto read = [&] {
        const Index index = place.drop_back(2).append({place[-1] * depth, w.bounded(column, columns)});
        return has_words ? w.input_words(0, index, -2, w.shape()[-2] % depth == 0) : w.input(0, index);
      };
      const Value x = columns % width == 0 ? read()
                                           : w.guarded(w.below(column, columns), read,
                                                       w.k.constant(has_words ? DType::I32 : w.dtype(), 0));
      const Dim position = stored.flatten(place.append({offset}));
      has_words ? w.store_words(w.result(), position * depth, x) : w.store_root(position, x);
    };
    if (target.is_simt()) {
      w.for_elements(stored.drop_back(1), width, 1, copy);
      return w.finish("pack");
    }
    // A panel alone would read a mere cache line of each row, so a task takes a few rows across all the panels.
    const Dim& panels = stored[-3];
    const Dim band = lanes == 1 ? stored[-2] : kBandRows, across = lanes == 1 ? 1 : panels;
    const Shape tasks =
        stored.drop_back(3).append({lanes == 1 ? 1 : ceil_div(stored[-2], band), lanes == 1 ? panels : 1});
    w.for_rows(tasks, band * across * width, [&](const Index& task) {
      const Dim first = task[-2] * band;
      w.for_each({across, min(band, stored[-2] - first)}, [&](const Index& at) {
        const Index place = task.drop_back(2).append({task[-1] + at[0], w.bounded(first + at[1], stored[-2])});
        w.for_lanes(width, lanes, [&](const Dim& offset) { copy(place, offset); });
      });
    });
    // A transposing copy gains nothing from vectors but a longer compile.
    if (lanes == 1 || w.scattered_accesses == 0) return w.finish("pack");
  }
}

Scheduled schedule_update(const Graph& graph, const Group& group, const Target& target) {
  GroupWriter w(graph, group, target);
  const Shape& values = w.input_shape(1);
  const bool may_add = w.anchor().inputs.size() > 3 && !w.anchor().attrs<UpdateAttrs>().is_paged;
  const Value adds = may_add ? ~equal(w.input(3, {}), 0) : Value();
  w.for_elements(values.drop_back(1), values[-1], 1, [&](const Index& row, const Dim& column) {
    const Index index = row.append({column});
    const Dim offset = update_offset(w, w.anchor(), index);
    const Value x = w.input(1, index);
    const auto sum = [&] { return x + cast(w.load(w.result(), offset), w.dtype()); };
    w.store_root(offset, adds ? w.guarded(adds, sum, x) : x);
  });
  return w.finish("update");
}

}  // namespace rlxc
