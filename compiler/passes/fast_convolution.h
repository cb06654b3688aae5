#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Turns the 3x3 convolutions that gain by it into a batch of matmuls between Winograd transforms.
// With `has_bf16`, only where that is quicker than plain products of bf16.
Graph use_winograd(const Graph& graph, bool has_bf16 = false);

}  // namespace rlxc
