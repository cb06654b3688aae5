#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Turns the 3x3 convolutions that gain by it into a batch of matmuls between Winograd transforms.
Graph use_winograd(const Graph& graph);

}  // namespace rlxc
