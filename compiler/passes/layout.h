#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Moves transposes towards the outputs, where they meet their inverses and cancel. A network that arrives channels
// first is left channels last from end to end.
Graph sink_transposes(const Graph& graph);
Tensor sink_transpose(Tensor y);  // One step: the same value with a transpose last, if an input of its node has one.

}  // namespace rlxc
