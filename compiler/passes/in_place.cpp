#include "compiler/passes/in_place.h"

#include <algorithm>

namespace rlxc {
namespace {

using enum OpKind;

// How many of a group's operands are the variable, or reshapes of it, not counting the reshapes' own.
int64_t count_reads(const Graph& graph, const Group& group, NodeId variable) {
  std::set<NodeId> aliases = {variable};
  int64_t reads = 0;
  for (const NodeId id : group.nodes) {
    const auto own = std::ranges::count_if(graph[id].inputs, [&](NodeId input) { return aliases.contains(input); });
    const bool is_alias = own > 0 && graph[id].op == Reshape && id != group.root();
    is_alias ? void(aliases.insert(id)) : void(reads += own);
  }
  return reads;
}

// `groups` starts with the one in question.
bool may_be_in_place(const Graph& graph, std::span<const Group> groups) {
  const Group& group = groups[0];
  const Node& assign = graph[group.root()];
  if (!group.anchor || graph[*group.anchor].op != Scatter || assign.op != Assign) return false;
  const NodeId variable = scattered_table(graph, *group.anchor);
  if (graph[variable].op != Variable || graph[variable].name() != assign.name() ||
      graph[variable].type != graph[assign.inputs[0]].type || count_reads(graph, group, variable) != 1) {
    return false;
  }
  const NodeId table = graph[*group.anchor].inputs[0];
  if (table != variable && !group.contains(table)) return false;

  // An assignment takes effect at the next loop or repeat, and the host checks indices as a stage ends.
  const auto assigns = [&](NodeId id) { return graph[id].op == Loop || graph[id].op == Repeat; };
  NodeId end = group.root();
  while (!assigns(end)) ++end;
  for (NodeId id = end - 1; id >= 0 && !assigns(id); --id) {
    if (graph[id].op == CheckIndices && graph[id].inputs[0] == variable) return false;
    if (graph[id].op == Assign && id != group.root() && graph[id].name() == assign.name()) return false;
  }
  const auto is_sooner = [&](const Group& later) { return later.root() < end; };
  return std::none_of(groups.begin() + 1, std::ranges::find_if_not(groups, is_sooner),
                      [&](const Group& later) { return count_reads(graph, later, variable) > 0; });
}

}  // namespace

NodeId scattered_table(const Graph& graph, NodeId scatter) {
  NodeId table = graph[scatter].inputs[0];
  while (graph[table].op == Reshape) table = graph[table].inputs[0];
  return table;
}

std::vector<Group> with_scatters_in_place(const Graph& graph, std::vector<Group> groups) {
  for (size_t i = 0; i < groups.size(); ++i)
    groups[i].is_in_place = may_be_in_place(graph, std::span(groups).subspan(i));
  return groups;
}

}  // namespace rlxc
