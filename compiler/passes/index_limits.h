#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Kernels clamp a gather's indices, which is safe but silent. The two usual causes of a bad index get an error instead.
// Positions beyond a table become a requirement of `graph`; the result has the limit of each input that indexes one.
std::map<NodeId, Dim> limit_indices(Graph& graph);

}  // namespace rlxc
