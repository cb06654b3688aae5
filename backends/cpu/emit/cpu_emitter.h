#pragma once

#include "compiler/kernel/ir.h"
#include "compiler/kernel/target.h"

namespace rlxc {

std::vector<std::string> cpu_archs(SpecialWork work);
Target cpu_target(const std::string& name);

// Both may be called from several threads at once.
std::string emit_cpu_code(const KernelDescriptor& descriptor, const Target& target);  // See CpuKernel.
std::string emit_cpu_assembly(const KernelDescriptor& descriptor, const Target& target);

}  // namespace rlxc
