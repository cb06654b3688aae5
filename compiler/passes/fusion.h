#pragma once

#include "compiler/passes/places.h"

namespace rlxc {

// The nodes of one dispatch. Only its outputs are sure to reach memory.
struct Group {
  std::vector<NodeId> nodes;    // In graph order. Views and other cheap nodes may be in several groups.
  std::vector<NodeId> outputs;  // In graph order, ending with the last node, the root. Every in-place write is one.
  std::optional<NodeId> anchor = {};  // The node that loops. What follows it is applied to its results as they appear.
  bool is_init = false;               // It depends on no input.
  bool is_in_place = false;           // It is a scatter, whose result takes the memory of its table.
  std::vector<Group> parts = {};      // If it was merged from groups: those, in an order in which they can run.

  NodeId root() const { return nodes.back(); }
  bool contains(NodeId node) const;
};

// Groups in an order in which they can run.
std::vector<Group> fuse(const Graph& graph);
// The same, where a matmul of 16-bit floats reads transposed operands as they lie.
std::vector<Group> fuse_with_transposes(const Graph& graph);

// Whether it slides windows over images of one channel, so that its vectors run along their rows.
bool is_planar(const Node& node);

// The element of the root that the element `index` of `anchor` goes into, if they pair up one to one.
std::optional<Index> root_index(const Graph& graph, const Group& group, NodeId anchor, const Index& index);

}  // namespace rlxc
