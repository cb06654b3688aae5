#pragma once

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// A `custom` node is two dispatches: the first fills its result with zeros, and the second is the user's kernel.
Scheduled schedule_clear(const Graph& graph, const Group& group, const Target& target);
Scheduled schedule_custom(const Graph& graph, const Group& group, const Target& target);

}  // namespace rlxc
