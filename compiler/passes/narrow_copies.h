#pragma once

#include "compiler/passes/fusion.h"

namespace rlxc {

// A value that is needed both whole and in 16 bits, as a residual is, is stored both ways by the kernel that makes it.
std::vector<Group> with_narrow_copies(const Graph& graph, std::vector<Group> groups);

}  // namespace rlxc
