#pragma once

#include "compiler/kernel/ir.h"
#include "compiler/kernel/target.h"

namespace rlxc {

// x86-64-v2, x86-64-v3, x86-64-v4 and aarch64.
std::vector<std::string> cpu_archs(bool is_narrow = false);
Target cpu_target(const std::string& arch);

// Both may be called from several threads at once.
std::string emit_cpu_code(const KernelDescriptor& descriptor, const Target& target);  // See CpuKernel.
std::string emit_cpu_assembly(const KernelDescriptor& descriptor, const Target& target);

}  // namespace rlxc
