#include "compiler/passes/sink_into_branches.h"

#include <algorithm>
#include <numeric>

#include "compiler/graph/collectives.h"
#include "compiler/graph/control.h"

namespace rlxc {
namespace {

// Whether each node would give the same if it were computed later.
std::vector<bool> find_movable(const Graph& graph) {
  std::vector<bool> is_steady, is_movable;
  for (const Node& node : graph.nodes) {
    const bool changes = node.op == OpKind::Variable || node.op == OpKind::State || is_collective(node.op);
    is_steady.push_back(!changes && std::ranges::all_of(node.inputs, [&](NodeId id) -> bool { return is_steady[id]; }));
    is_movable.push_back(is_steady.back() && !node.is_constant && info(node.op).role != Role::Stored &&
                         !has_effect(graph, node));
  }
  return is_movable;
}

// By node: itself, or the `loop` right after which it is to go.
std::vector<NodeId> find_places(const Graph& graph) {
  const std::vector<ControlNode> controls = find_controls(graph);
  // The outermost loop around `first` that begins after `id`, if that is a branch and reaches to `last`.
  const auto branch_around = [&](NodeId id, NodeId first, NodeId last) {
    for (const ControlNode& control : std::span(controls).subspan(graph[id].stage)) {
      if (control.node > first) break;
      const NodeId end = controls[control.partner].node;
      if (graph[control.node].op != OpKind::Loop || end < first) continue;
      return last < end && proves_at_most(graph[control.node].attrs<CountAttrs>().count, 1) ? control.node : id;
    }
    return id;
  };
  const std::vector<bool> is_movable = find_movable(graph);
  std::vector<NodeId> places(graph.size()), first_read(graph.size(), graph.size()), last_read(graph.size());
  for (const Graph::Output& output : graph.outputs) last_read[output.node] = graph.size();
  for (NodeId id = graph.size(); id-- > 0;) {
    places[id] = is_movable[id] ? branch_around(id, first_read[id], last_read[id]) : id;
    for (const NodeId input : graph[id].inputs) {
      first_read[input] = std::min(first_read[input], places[id]);
      last_read[input] = std::max(last_read[input], places[id]);
    }
  }
  return places;
}

}  // namespace

Graph sink_into_branches(const Graph& graph) {
  if (graph.stage() == 0) return graph;
  const std::vector<NodeId> places = find_places(graph);
  std::vector<NodeId> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return std::pair(places[id], places[id] != id); });
  if (std::ranges::is_sorted(order)) return graph;
  Graph moved = graph;
  std::vector<NodeId> renamed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    renamed[order[id]] = id;
    moved.nodes[id] = graph[order[id]];
    for (NodeId& input : moved.nodes[id].inputs) input = renamed[input];
  }
  for (Graph::Output& output : moved.outputs) output.node = renamed[output.node];
  return rewrite(moved, [](Tensor) { return Tensor(); });  // It numbers the stages anew.
}

}  // namespace rlxc
