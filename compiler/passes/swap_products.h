#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Spares products the packing of a right operand, where that would cost as much as multiplying. With one column, or one
// row that meets no weights, they become sums. And x W^T, where W is a large input, becomes (W x^T)^T.
Graph swap_products(const Graph& graph);

}  // namespace rlxc
