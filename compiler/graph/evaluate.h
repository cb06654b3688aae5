#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// The graph's outputs, in order, computed in f64 and rounded once. The inputs must be ones that it accepts.
// State starts as zeros, and settings have their defaults.
std::vector<Array> evaluate(const Graph& graph, const Arrays& inputs);

}  // namespace rlxc
