#pragma once

#include "compiler/graph/graph.h"

namespace rlxc::custom {

// In version 1 of graph text, a kernel's several outputs lay end to end in one result: each aligned to its own size,
// and as bytes if their types differed. Gives such nodes their several results, and joins those for their readers.
Graph migrate_joined_outputs(Graph graph);

}  // namespace rlxc::custom
