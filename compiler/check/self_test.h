#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Small graphs, by name, that between them use every family of kernels.
std::vector<std::pair<std::string, Graph>> self_test_graphs();

}  // namespace rlxc
