#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Gives the i32 matmuls and convolutions whose operands fit in 16 bits, as those of quantized models do, two to a word.
// A CPU multiplies those twice as fast as floats and, unlike bytes, with no sum that can saturate.
Graph pair_integers(const Graph& graph);

}  // namespace rlxc
