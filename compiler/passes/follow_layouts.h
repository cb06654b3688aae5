#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Windows, softmax and the norms put their vectors along the last axis. Where that is too short to fill one, or where
// the data would have to be transposed for it, this spells them so that the vectors run along another.
Graph follow_layouts(const Graph& graph);

}  // namespace rlxc
