#pragma once

#include "compiler/driver/compile.h"

namespace rlxc {

struct KernelSet {
  std::vector<Executable::Kernel> kernels;
  std::vector<std::vector<Executable::Variant>> variants;  // For each group. Their buffers are still nodes.
};

// Schedules each kind of group once, and emits each distinct Program once, both in parallel.
KernelSet build_kernels(const Graph& graph, const std::vector<Group>& groups, const Backend& backend,
                        const Target& target, KernelForm form);

}  // namespace rlxc
