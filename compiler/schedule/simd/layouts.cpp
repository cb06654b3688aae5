#include "compiler/schedule/simd/layouts.h"

#include <algorithm>
#include <cmath>

namespace rlxc {
namespace {

constexpr int64_t kLikelyExtent = 40;
constexpr double kCyclesPerVector = 2, kCyclesPerLoop = 2;
constexpr int64_t kFewestLinesAbreast = 4;

bool is_transposing_pack(const Graph& graph, const Group& group, const Target& target) {
  const Node& root = graph[group.root()];
  if (root.op != OpKind::Pack || std::get<Panels>(root.layout).depth > 1) return false;
  GroupWriter w(graph, group, target);
  return w.count_gathers(w.shape(), -1, [&](const Index& index) { w.input(0, index); }) > 0;
}

}  // namespace

Shape AxisRun::others(const Shape& shape) const {
  return shape.slice(0, first).append(Shape::filled(end - first, 1)).append(shape.drop_front(end));
}

Index AxisRun::at(Indexer& w, const Shape& shape, Index index, const Dim& position) const {
  const Index parts = of(shape).unflatten(position);
  for (int axis = first; axis < end; ++axis) index[axis] = index[axis] + w.bounded(parts[axis - first], shape[axis]);
  return index;
}

double likely_elements(const Shape& shape) {
  double count = 1;
  for (const Dim& extent : shape) {
    // A product of many symbols would overflow.
    int64_t budget = 8;
    const Dim likely = extent.substitute([&](const Dim::Atom& symbol) {
      return Dim(std::clamp(extent.terms().size() > 1 || budget-- > 0 ? kLikelyExtent : 1, symbol.range.min,
                            symbol.range.max));
    });
    count *= static_cast<double>(std::max<int64_t>(likely.offset(), 1));
  }
  return count;
}

Index any_element(Indexer& w, const Shape& shape) {
  Index index;
  for (const Dim& extent : shape) index.push_back(w.any_index(extent));
  return index;
}

double cost_along(GroupWriter& w, const Shape& extents, const Indexer::Loop& body) {
  const int lanes = w.target.lanes, before = w.overhead;
  const Dim length = extents.elements(), vector = w.any_index(ceil_div(length, lanes));
  w.with_lanes(lanes, [&](const Dim& lane) { body(w.bounded(vector * lanes + lane, length)); });
  const double count = likely_elements(extents);
  const double cycles = kCyclesPerVector + static_cast<double>(w.fused().nodes.size()) / 2 + w.overhead - before;
  return (std::ceil(count / lanes) * cycles + kCyclesPerLoop) / count;
}

std::optional<RunChoice> cheapest_run(GroupWriter& w, const Shape& shape, const std::function<bool(int)>& allowed,
                                      const std::function<void(const Index&)>& read) {
  std::optional<RunChoice> best;
  for (int end = shape.rank(); end > 0; --end) {
    for (int first = end - 1; first >= 0 && shape[end - 1] != 1 && (shape[first] == 1 || allowed(first)); --first) {
      if (shape[first] == 1) continue;
      const AxisRun run{first, end};
      const Index start = any_element(w, run.others(shape));
      const int scattered = w.scattered_accesses;
      const double cost =
          cost_along(w, run.of(shape), [&](const Dim& position) { read(run.at(w, shape, start, position)); });
      if (!best || cost < best->cost) best = {run, cost};
      if (w.scattered_accesses > scattered) break;  // More axes would not mend that.
    }
  }
  return best;
}

std::vector<Variant> schedule_by_layout(const Graph& graph, const Group& group, const Target& target) {
  const Node& node = graph[group.anchor.value_or(group.root())];
  if (is_planar(node)) return {schedule_planar_window(graph, group, target)};
  // What runs once is better served by kernels that are quick to compile.
  if (group.is_init || node.type.shape.elements() == 0) return {};
  if (group.outputs.size() == 1 && (!group.anchor || is_transposing_pack(graph, group, target)))
    return {schedule_copy(graph, group, target)};
  if (node.op == OpKind::Reduce) return schedule_reduce_by_layout(graph, group, target);
  if (node.op == OpKind::Scan &&
      !proves_below(node.type.shape.drop_front(node.attrs<ScanAttrs>().axis + 1).elements(), kFewestLinesAbreast)) {
    return {schedule_scan_abreast(graph, group, target)};
  }
  return {};
}

}  // namespace rlxc
