#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// The `backward` entry point of a model. It takes the model's inputs and the gradients of its float outputs, computes
// again what it needs of the model, and gives the scalar float outputs, such as a loss, and then the gradients.
std::shared_ptr<const Graph> backward_of(const Graph& model);

}  // namespace rlxc
