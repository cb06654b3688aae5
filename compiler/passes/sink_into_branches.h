#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Moves what only one branch reads into that branch, so that a run which passes it by does not compute it.
Graph sink_into_branches(const Graph& graph);

}  // namespace rlxc
