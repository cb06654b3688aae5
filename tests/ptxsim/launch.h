#pragma once

#include "byte_set.h"
#include "counters.h"
#include "global_memory.h"
#include "kernel.h"

namespace ptxsim {

constexpr uint32_t kMaxThreads = 1024;
constexpr Dim3 kMaxBlock{1024, 1024, 64}, kMaxGrid{0x7FFFFFFF, 65535, 65535};

struct Launch {
  const Kernel* kernel;
  Dim3 grid, block;
  uint32_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;
  bool overlaps = false;  // Whether it may start before the previous launch ends.
};

// Throws if a device would refuse the launch.
void check_limits(const Launch& launch, uint32_t dynamic_shared_limit);

// Runs the blocks on every core, and throws the fault of the first block that has one. It replaces `unfinished`,
// the bytes that earlier launches may still be writing, with those for the next launch. Either pointer may be null.
void run(const Launch& launch, GlobalMemory& memory, Counters* counters, ByteSet* unfinished);

std::string to_json(const Dim3& d);

}  // namespace ptxsim
