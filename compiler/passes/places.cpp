#include "compiler/passes/places.h"

#include "compiler/graph/indexing.h"

namespace rlxc {
namespace {

constexpr size_t kLongestIndexText = 1000;

// Where the element `index` of one of a node's inputs goes.
std::optional<Index> place_in(const Graph& graph, const Node& node, size_t position, const Index& index) {
  const Shape &from = graph[node.inputs[position]].type.shape, &to = node.type.shape;
  const Role role = info(node.op).role;
  if (node.op == OpKind::Reshape) return reindex(index, from, to);
  if (node.op == OpKind::Transpose) return index.pick(node.attrs<TransposeAttrs>().axes);
  if (node.op == OpKind::Slice && from == to) {  // It can only reverse axes.
    Index place = index;
    for (int axis = 0; axis < to.rank(); ++axis) {
      if (node.attrs<SliceAttrs>().steps[axis] < 0) place[axis] = to[axis] - 1 - index[axis];
    }
    return place;
  }
  if (role == Role::Effect || (role == Role::Elementwise && !expands(from, to))) {
    return Shape::filled(to.rank() - from.rank(), 0).append(index);
  }
  const bool is_data = position == (node.overwritten() ? 1 : 0);
  return is_data && (node.op == OpKind::Rope || role == Role::Streamed) ? std::optional(index) : std::nullopt;
}

bool follow_nodes(const Graph& graph, const std::vector<NodeId>& nodes, Places& places, bool gives_up) {
  for (const NodeId id : nodes) {
    const Node& node = graph[id];
    for (size_t position = 0; position < node.inputs.size(); ++position) {
      const auto source = places.find(node.inputs[position]);
      if (source == places.end()) continue;
      const std::optional<Index> place = place_in(graph, node, position, source->second);
      if (!place || (gives_up && node.op == OpKind::Reshape && is_tangled(*place))) return false;
      if (places.try_emplace(id, *place).first->second != *place) return false;
    }
  }
  return true;
}

}  // namespace

bool expands(const Shape& operand, const Shape& result) {
  for (int axis = -result.rank(); axis < 0; ++axis) {
    if (result[axis] != 1 && (axis < -operand.rank() || operand[axis] == 1)) return true;
  }
  return false;
}

bool is_tangled(const Index& index) { return to_string(index).size() > kLongestIndexText; }

Index symbolic_index(const Shape& shape) {
  Index index;
  for (const Dim& extent : shape) index.push_back(extent == 1 ? 0 : Dim::index(index.rank() + 1, extent));
  return index;
}

bool follow(const Graph& graph, const std::vector<NodeId>& nodes, Places& places) {
  return follow_nodes(graph, nodes, places, false);
}

bool can_follow(const Graph& graph, const std::vector<NodeId>& nodes, Places& places) {
  return follow_nodes(graph, nodes, places, true);
}

}  // namespace rlxc
