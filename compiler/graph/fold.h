#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// A plainer tensor with the same type and values as the new node `x`, or an empty one. It looks one step back, and
// keeps views in a normal form: constants are scalars, and broadcasts come after arithmetic.
Tensor fold(Tensor x);

}  // namespace rlxc
