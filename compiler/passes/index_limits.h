#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

struct IndexLimit {
  Dim limit;
  bool is_unsigned;  // If not, an index may count from the end.
};

// Kernels clamp a gather's indices, which is safe but silent. The two usual causes of a bad index get an error instead.
// Positions beyond a table become a requirement of `graph`; the result has the limit of each input that indexes one.
std::map<NodeId, IndexLimit> limit_indices(Graph& graph);

}  // namespace rlxc
