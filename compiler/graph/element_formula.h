#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// One element of a tensor of i64 as an expression of its index, if it is plain arithmetic on iotas and extents.
std::optional<Dim> element_formula(const Graph& graph, NodeId id, const Index& index);

}  // namespace rlxc
