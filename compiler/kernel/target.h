#pragma once

#include <cstdint>
#include <string>

namespace rlxc {

// What schedules and lowering may know of a device. They read its capabilities, never its names.
struct Target {
  std::string backend, arch;
  int lanes = 1;  // Of f32, in a vector register.
  int vector_registers = 16;
  int max_invocations = 1;  // In a workgroup. With 1, wider workgroups become loops.
  int64_t shared_bytes = 0;
  int64_t cache_bytes = 0;  // What one processor can reread cheaply.
  bool has_fma = true;
  bool has_f16_casts = true;
};

}  // namespace rlxc
