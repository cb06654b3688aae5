#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Computes x W^T as (W x^T)^T where W is an input, and that moves fewer elements. W is then read where it lies.
Graph swap_products(const Graph& graph);

}  // namespace rlxc
