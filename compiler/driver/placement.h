#pragma once

#include "compiler/graph/graph.h"
#include "runtime/package/package.h"

namespace rlxc {

// Adds each rank's tensors to a package. One that all ranks have alike is stored once, and belongs to none.
void add_tensors(Package& package, const std::vector<Arrays>& by_rank);

// Says along which axis each of the model's own tensors was split.
Placement tensor_parallel_placement(const Graph& graph, int ranks);

}  // namespace rlxc
