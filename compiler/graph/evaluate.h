#pragma once

#include "compiler/graph/reference.h"

namespace rlxc {

// The graph's outputs, in order, computed in f64 and rounded once. The inputs must be ones that it accepts.
// State starts as zeros, and settings have their defaults.
std::vector<Array> evaluate(const Graph& graph, const Arrays& inputs);

// The same, unrounded. `observe` is given each node that is computed, in the graph of primitives that it belongs to.
using Observer = std::function<void(const Graph&, const Node&, const Evaluation&, ExactArray& result)>;
std::vector<ExactArray> evaluate_exactly(const Graph& graph, const Arrays& inputs, const Observer& observe = {});

ExactArray evaluate_primitive(OpKind primitive, const Evaluation& e);
Array to_array(const ExactArray& value);

}  // namespace rlxc
