#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Replaces spelled-out activations, norms, softmax, rope and attention with their composites.
Graph recognize_composites(const Graph& graph);

// Each takes the last node of a pattern, and gives its composite or an empty Tensor.
Tensor recognize_activation(Tensor y);
Tensor recognize_attention(Tensor y);

// x * c or x / c as (x, the factor), through any number of steps; anything else as (itself, 1).
std::pair<Tensor, double> peel_scale(Tensor y);

}  // namespace rlxc
