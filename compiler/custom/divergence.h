#pragma once

#include "compiler/kernel/ir.h"

namespace rlxc::custom {

// Whether an op waits for other invocations.
inline bool is_meeting(Opcode code) { return has_trait(code, kConvergent); }

// The first such op that only a part of a workgroup might reach, as its number among them. There a GPU would hang.
std::optional<size_t> find_divergent_meeting(const Kernel& kernel);

}  // namespace rlxc::custom
