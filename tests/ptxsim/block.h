#pragma once

#include "error.h"
#include "launch.h"
#include "overlap.h"
#include "shared_memory.h"
#include "warp.h"

namespace ptxsim {

// The state of one block. A worker thread keeps one, and runs block after block in it.
struct Block {
  Block(const Launch& launch, GlobalMemory& global, Counters* counters, Overlap* overlap);
  Block(const Block&) = delete;

  // Throws an Error that names the kernel, line, block and thread.
  void run(uint64_t index);
  void count(uint64_t instructions, Mask lanes) {
    executed += instructions;
    thread_executed += instructions * std::popcount(lanes);
  }

  const Launch& launch;
  GlobalMemory& global;
  Counters* counters;  // Null unless counting.
  Overlap* overlap;    // Null unless the GPU has dependent launch.
  SharedMemory shared;
  std::vector<Warp> warps;
  uint64_t executed = 0, thread_executed = 0;  // Instructions, once for a warp and once for each lane.
  bool has_signalled_early = false;  // Whether a thread let the next launch start before it had waited itself.
};

}  // namespace ptxsim
