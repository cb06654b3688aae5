#pragma once

// The stages of `lower_for_emit`. Nothing else calls them, except tests.

#include "compiler/kernel/ir.h"
#include "compiler/kernel/target.h"

namespace rlxc {

Kernel inline_calls(const Kernel& kernel, const Library& library);

// Makes f32 quotients and square roots correctly rounded, on a target whose own are a few units in the last place off.
Kernel round_divisions(const Kernel& kernel);

// On one rank a collective is a copy or nothing. Any that needs another rank is an error.
Kernel lower_collectives(const Kernel& kernel);

// Makes buffer lengths explicit and, if asked, guards every access with them.
Kernel lower_accesses(const Kernel& kernel, bool checks_bounds);

// Gives a kernel that never waits for the previous launch a wait at its top, and rejects one that waits too late.
Kernel await_previous_launch(Kernel kernel);

// Spells what the target lacks in what it has.
Kernel expand_for(const Kernel& kernel, const Target& target);

// A GPU moves a vector at once only if it is contiguous, aligned, at most 16 bytes, and masked as a whole. This splits
// every other access into scalar ones.
Kernel split_accesses(const Kernel& kernel);

// Turns a workgroup's invocations into loops that are split at barriers.
Kernel serialize_workgroup(const Kernel& kernel);

}  // namespace rlxc
