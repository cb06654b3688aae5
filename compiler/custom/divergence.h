#pragma once

#include "compiler/kernel/ir.h"

namespace rlxc::custom {

// Whether an op waits for other invocations.
constexpr bool is_meeting(Opcode code) {
  return code == Opcode::Barrier || (code >= Opcode::SubgroupBallot && code <= Opcode::SubgroupSum);
}

// The first such op that only a part of a workgroup might reach, as its number among them. There a GPU would hang.
std::optional<size_t> find_divergent_meeting(const Kernel& kernel);

}  // namespace rlxc::custom
