#pragma once

#include "compiler/kernel/ir.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace rlxc {

// Those that a processor has.
struct Intrinsics {
  int x86_lanes;  // Of the widest vector, or 0 on another processor.
  bool has_vnni, has_sdot;
};

// Spells a descriptor of one invocation as an LLVM function with the signature of CpuKernel.
llvm::Function* build_function(const KernelDescriptor& descriptor, llvm::Module& module, Intrinsics intrinsics);

}  // namespace rlxc
