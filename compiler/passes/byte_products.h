#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Where a matmul or a convolution takes values that were made from bytes, it multiplies the bytes instead, four to a
// word. Zero points and scales are applied to the sums, and the scale of a quantization that follows joins those.
Graph use_byte_products(const Graph& graph);

}  // namespace rlxc
