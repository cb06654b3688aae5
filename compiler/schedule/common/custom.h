#pragma once

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// Fills each output with zeros, and then launches the user's kernel.
Variant schedule_custom(const Graph& graph, const Group& group, const Target& target);

}  // namespace rlxc
