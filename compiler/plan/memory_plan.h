#pragma once

#include "runtime/executable/executable.h"

namespace rlxc {

// Gives each arena value a slot, shared with values whose lifetimes do not meet its own. A slot is as large as the
// largest of them, which the runtime works out for each shape.
void plan_memory(Executable& executable);

}  // namespace rlxc
