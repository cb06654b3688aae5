#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

struct IndexLimit {
  NodeId indices;
  IndexAttrs range;
  std::string source;
  int stage;
};

// What the host must check, each once: the graph's `check_indices`, and the inputs that a gather takes for indices as
// they are. Positions that a gather counts beyond its table become a requirement of `graph`.
std::vector<IndexLimit> limit_indices(Graph& graph);

}  // namespace rlxc
