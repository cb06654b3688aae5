// Greedy suppression of boxes, with a task for each order. A candidate meets all the boxes that were taken at once: in
// vectors on a CPU, and on a GPU among a workgroup, whose threads each read only the boxes that they wrote.

#include <array>

#include "compiler/schedule/common/line_workers.h"
#include "compiler/schedule/common/templates.h"

namespace rlxc {
namespace {

constexpr int kCoordinates = 4;
using Corners = std::array<Value, kCoordinates>;

Value shared_area(const Corners& a, const Corners& b) {
  const auto side = [&](int axis) {
    const Value low = larger(a.at(axis), b.at(axis)), high = smaller(a.at(axis + 2), b.at(axis + 2));
    return larger(high - low, 0);
  };
  const Value height = side(0);
  return height * side(1);
}

Value intersection_over_union(const Corners& a, const Corners& b) {
  const auto area = [](const Corners& box) {
    const Value height = larger(box[2] - box[0], 0);
    return height * larger(box[3] - box[1], 0);
  };
  const Value shared = shared_area(a, b), first = area(a);
  return shared / (first + area(b) - shared);
}

Corners read_box(const std::function<Value(int)>& coordinate) {
  return {coordinate(0), coordinate(1), coordinate(2), coordinate(3)};
}

}  // namespace

Variant schedule_suppress(const Graph& graph, const Group& group, const Target& target) {
  const Node& node = graph[*group.anchor];
  const Dim boxes = graph[node.inputs[0]].type.shape[1], candidates = graph[node.inputs[1]].type.shape[2];
  const Dim most = node.type.shape[2];
  const LineWorkers workers(node.type.shape.drop_back(1), candidates * target.lanes, target);
  Variant variant;
  const Workspace taken = variant.add_workspace({DType::F32, {workers.count, kCoordinates, most}});
  GroupWriter w(graph, group, target, {group.root(), taken});
  w.use_teams(target.max_invocations);  // The data decide which barriers a team reaches, so it must be alone.
  workers.for_lines(w, [&](const Dim& worker, const Index& line) {
    const Value limit = w.input(2, {}), none = w.k.constant(DType::I32, 0);
    const Var count = w.k.var(w.value(0));
    const auto offer = [&](Value number) {
      const Dim box = w.bind(cast(number, target.index_type), boxes), end = w.bind(count.get(), most + 1);
      const Corners own = read_box([&](int i) { return w.input(0, {line[0], box, i}); });
      const Var is_covered = w.k.var(none, w.lanes_along(end));
      w.for_reduction({end}, [&](const Index& at) {
        const Corners other = read_box([&](int i) { return w.read(taken, {worker, i, at[0]}); });
        const Value covers = w.or_where_masked(cast(limit < intersection_over_union(own, other), DType::I32), none);
        is_covered.set(is_covered | covers);
      });
      w.k.when(equal(w.reduce_team(reduce_lanes(is_covered.get(), std::bit_or<>()), std::bit_or<>()), 0), [&] {
        const Value owner = w.value(end % w.team_size());
        w.k.when(equal(owner, w.value(w.member())), [&] {
          for (int i = 0; i < kCoordinates; ++i) w.write(taken, {worker, i, end}, own.at(i));
          w.store_root(w.shape().flatten(line.append({end})), number);
        });
        count.set(count + 1);
      });
    };
    w.for_range(candidates, [&](const Dim& turn) {
      w.k.when(count < w.value(most), [&] {
        const Value number = w.input(1, line.append({turn})), is_counted = 0 <= number;
        w.k.when(is_counted & (number < w.argument(boxes)), [&] { offer(number); });
      });
    });
    const Dim end = w.bind(count.get(), most + 1);
    w.for_members(most - end, [&](const Dim& i) {
      w.store_root(w.shape().flatten(line.append({end + i})), w.k.constant(DType::I64, -1));
    });
  });
  variant.add_launch(w.finish("suppress"));
  return variant;
}

}  // namespace rlxc
