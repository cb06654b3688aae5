#pragma once

#include "compiler/kernel/ir.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace rlxc {

// What x86's own intrinsics may take.
struct X86Vectors {
  int lanes;  // Of the widest, or 0 on another processor.
  bool has_vnni;
};

// Spells a descriptor of one invocation as an LLVM function with the signature of CpuKernel.
llvm::Function* build_function(const KernelDescriptor& descriptor, llvm::Module& module, X86Vectors x86);

}  // namespace rlxc
