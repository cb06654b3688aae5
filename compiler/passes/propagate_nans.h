#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Makes NaN win a collective's `min` or `max`, as it wins any other. MPI and NCCL promise nothing of it.
Graph propagate_nans(const Graph& graph);

}  // namespace rlxc
