#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Rounds the f32 operands of products and of attention to `half` where they are made, so that they are stored in 16
// bits. Products still give f32 sums, and whatever else reads such a value still gets all of it.
Graph narrow_activations(const Graph& graph, DType half);

// The same matmul or convolution of f32, from operands that are rounded to `half`.
Tensor with_narrow_operands(Tensor product, DType half);
// The same attention of f32 from such operands, if the kernels that make them can round them too.
Tensor narrow_attention(Tensor y, DType half);

}  // namespace rlxc
