#pragma once

#include "compiler/kernel/ir.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace rlxc {

// Spells a descriptor of one invocation as an LLVM function with the signature of CpuKernel. `x86_lanes` is the
// width of the widest vector that x86's own intrinsics may take, or 0.
llvm::Function* build_function(const KernelDescriptor& descriptor, llvm::Module& module, int x86_lanes);

}  // namespace rlxc
