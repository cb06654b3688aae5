#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// The nodes of one dispatch. Only its outputs are sure to reach memory.
struct Group {
  std::vector<NodeId> nodes;    // In graph order. Views and other cheap nodes may be in several groups.
  std::vector<NodeId> outputs;  // In graph order, ending with the last node, the root. Every in-place write is one.
  std::optional<NodeId> anchor = {};  // The node that loops. What follows it is applied to its results as they appear.
  bool is_init = false;               // It depends on no input.
  std::vector<Group> parts = {};      // If it was merged from groups: those, in an order in which they can run.

  NodeId root() const { return nodes.back(); }
  bool contains(NodeId node) const;
};

// Groups in an order in which they can run.
std::vector<Group> fuse(const Graph& graph);

// The element of the root that the element `index` of `anchor` goes into, if they pair up one to one.
std::optional<Index> root_index(const Graph& graph, const Group& group, NodeId anchor, const Index& index);

}  // namespace rlxc
