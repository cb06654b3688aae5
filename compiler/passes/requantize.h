#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// A rule for `rewrite`. Where `y` quantizes a sum of scaled integers, its own scale joins theirs, so that no element
// takes a division. Where it would only give back the codes that its input was made from, it is those.
Tensor requantize(Tensor y);

}  // namespace rlxc
