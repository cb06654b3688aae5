#pragma once

#include "compiler/passes/fusion.h"

namespace rlxc {

// Marks the groups that scatter into a variable and assign the result to it, where nothing needs the old value later.
// Such a scatter copies nothing, so a loop that writes a row in each trip takes time for that row alone.
std::vector<Group> with_scatters_in_place(const Graph& graph, std::vector<Group> groups);

NodeId scattered_table(const Graph& graph, NodeId scatter);  // Behind any reshapes.

}  // namespace rlxc
