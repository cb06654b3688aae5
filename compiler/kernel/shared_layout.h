#pragma once

#include <map>

#include "compiler/kernel/ir.h"

namespace rlxc {

// Where a kernel's shared buffers lie in a workgroup's memory.
struct SharedLayout {
  static constexpr int64_t kAlignment = 128;  // So that every tile starts on bank 0.

  explicit SharedLayout(const Kernel& kernel) {
    for (const Binding& binding : kernel.bindings) {
      if (binding.memory != Memory::Shared) continue;
      const int64_t offset = offsets[binding.slot] = (bytes + kAlignment - 1) / kAlignment * kAlignment;
      bytes = offset + binding.count.value_or(0) * size_of(binding.dtype);
    }
  }

  std::map<uint32_t, int64_t> offsets;  // By slot.
  int64_t bytes = 0;
};

}  // namespace rlxc
