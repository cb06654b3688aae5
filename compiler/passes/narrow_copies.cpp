#include "compiler/passes/narrow_copies.h"

#include <algorithm>

#include "compiler/graph/control.h"

namespace rlxc {
namespace {

// Whether the group's template can store a second output beside its first.
bool takes_copy(const Graph& graph, const Group& group) {
  using enum OpKind;
  if (group.outputs.size() != 1 || has_effect(graph, graph[group.root()])) return false;
  return !group.anchor ||
         std::ranges::count(std::array{MatMul, Conv, DepthwiseConv, Pool, LayerNorm, RmsNorm}, graph[*group.anchor].op);
}

}  // namespace

std::vector<Group> with_narrow_copies(const Graph& graph, std::vector<Group> groups) {
  std::vector<Group> kept;
  std::map<NodeId, size_t> makers;
  for (Group& group : groups) {
    const Node& root = graph[group.root()];
    const bool narrows =
        !group.is_init && group.nodes.size() == 1 && root.op == OpKind::Cast && is_half(root.type.dtype);
    const auto maker = narrows ? makers.find(root.inputs[0]) : makers.end();
    if (maker != makers.end() && graph[maker->first].stage == root.stage && takes_copy(graph, kept[maker->second])) {
      kept[maker->second].nodes.push_back(group.root());
      kept[maker->second].outputs.push_back(group.root());
    } else {
      makers[group.root()] = kept.size();
      kept.push_back(std::move(group));
    }
  }
  return kept;
}

}  // namespace rlxc
