#pragma once

// Follows one element forward through the nodes that read it.

#include "compiler/graph/graph.h"

namespace rlxc {

// An index for each of some nodes.
using Places = std::map<NodeId, Index>;

Index symbolic_index(const Shape& shape);  // That of any element.

// Adds to `places` each of `nodes`, which are in order, that makes one element from each of theirs. A node that
// reduces, quantizes or stores its input gets the index into that input. False if some node reads them in another way.
bool follow(const Graph& graph, const std::vector<NodeId>& nodes, Places& places);
bool can_follow(const Graph& graph, const std::vector<NodeId>& nodes, Places& places);  // Without overlong indices.

bool expands(const Shape& operand, const Shape& result);  // Whether broadcasting repeats the operand's elements.
bool is_tangled(const Index& index);  // Reshapes that the algebra cannot undo make an index grow exponentially.

}  // namespace rlxc
