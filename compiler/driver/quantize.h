#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// The model with the matrices of floats that it multiplies by rounded to blocks of that format, wherever the axis of
// the sums is whole blocks. Its other entry points and its alternatives follow.
Graph with_quantized_weights(const Graph& graph, const std::string& format);

}  // namespace rlxc
