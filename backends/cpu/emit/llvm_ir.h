#pragma once

#include "compiler/kernel/ir.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace rlxc {

// Spells a descriptor of one invocation as an LLVM function with the signature of CpuKernel.
llvm::Function* build_function(const KernelDescriptor& descriptor, llvm::Module& module);

}  // namespace rlxc
