#pragma once

#include "compiler/graph/graph.h"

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
// A value that is needed both whole and in 16 bits, as a residual is, is stored both ways by the kernel that makes it.
std::vector<Group> with_narrow_copies(const Graph& graph, std::vector<Group> groups);

// Whether it slides windows over images of one channel, so that its vectors run along their rows.
bool is_planar(const Node& node);

// An index for each of some nodes.
using Places = std::map<NodeId, Index>;

Index symbolic_index(const Shape& shape);  // That of any element.

// Adds to `places` each of `nodes`, which are in order, that makes one element from each of theirs. A node that
// reduces, quantizes or stores its input gets the index into that input. False if some node reads them in another way.
bool follow(const Graph& graph, const std::vector<NodeId>& nodes, Places& places);
bool can_follow(const Graph& graph, const std::vector<NodeId>& nodes, Places& places);  // Without overlong indices.

// The element of the root that the element `index` of `anchor` goes into, if they pair up one to one.
std::optional<Index> root_index(const Graph& graph, const Group& group, NodeId anchor, const Index& index);

}  // namespace rlxc
