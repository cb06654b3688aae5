#pragma once

#include "error.h"
#include "launch.h"
#include "shared_memory.h"
#include "warp.h"

namespace ptxsim {

// The state of one block. A worker thread keeps one, and runs block after block in it.
struct Block {
  Block(const Launch& launch, GlobalMemory& global, Counters* counters);
  Block(const Block&) = delete;

  // Throws an Error that names the kernel, line, block and thread.
  void run(uint64_t index);

  const Launch& launch;
  GlobalMemory& global;
  Counters* counters;  // Null unless counting.
  SharedMemory shared;
  std::vector<Warp> warps;
  uint64_t executed = 0;
};

}  // namespace ptxsim
