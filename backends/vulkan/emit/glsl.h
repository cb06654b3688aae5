#pragma once

#include "compiler/kernel/ir.h"
#include "compiler/kernel/target.h"

namespace rlxc {

// A compute shader whose one uniform block holds the first workgroup's id, a zero, the address of an alarm, the
// addresses of the buffers, and the scalars.
std::string emit_glsl(const KernelDescriptor& descriptor, const Target& target);

}  // namespace rlxc
