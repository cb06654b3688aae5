#include "launch.h"

#include <atomic>
#include <cfenv>
#include <mutex>
#include <optional>
#include <thread>

#include "block.h"

namespace ptxsim {

std::string to_json(const Dim3& d) { return fmt::format("[{}, {}, {}]", d[0], d[1], d[2]); }

void check_limits(const Launch& launch, uint32_t dynamic_shared_limit) {
  const Kernel& kernel = *launch.kernel;
  const auto refuse = [&](const char* what, const Dim3& value, const char* rule, const Dim3& limit) {
    fail(kInvalidValue, "kernel {}: {} {} breaks {} {}", kernel.name, what, to_json(value), rule, to_json(limit));
  };
  for (int axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis] - 1 >= kMaxGrid[axis]) refuse("grid", launch.grid, "the range from 1 to", kMaxGrid);
    if (launch.block[axis] - 1 >= kMaxBlock[axis]) refuse("block", launch.block, "the range from 1 to", kMaxBlock);
  }
  const uint64_t threads = volume(launch.block);
  if (threads > kMaxThreads) {
    fail(kInvalidValue, "kernel {}: {} threads are over {}", kernel.name, threads, kMaxThreads);
  }
  if (kernel.max_threads[0] && threads > volume(kernel.max_threads)) {
    refuse("block", launch.block, ".maxntid", kernel.max_threads);
  }
  if (kernel.required_threads[0] && launch.block != kernel.required_threads) {
    refuse("block", launch.block, ".reqntid", kernel.required_threads);
  }
  if (launch.dynamic_shared_bytes > dynamic_shared_limit) {
    fail(kInvalidValue, "kernel {}: {} bytes of dynamic shared memory are over its limit of {}", kernel.name,
         launch.dynamic_shared_bytes, dynamic_shared_limit);
  }
}

void run(const Launch& launch, GlobalMemory& memory, Counters* counters, ByteSet* unfinished) {
  const uint64_t blocks = volume(launch.grid);
  std::atomic<uint64_t> next = 0, first_faulty = blocks;
  std::optional<Error> first_fault;
  std::mutex mutex;
  const ByteSet* const earlier = launch.overlaps ? unfinished : nullptr;
  Overlap overlap(earlier);

  const auto work = [&] {
    std::fesetenv(FE_DFL_ENV);  // The host program may flush subnormals.
    Counters own;
    Overlap own_overlap(earlier);
    Block block(launch, memory, counters ? &own : nullptr, unfinished ? &own_overlap : nullptr);
    for (uint64_t index = next++; index < first_faulty; index = next++) {
      try {
        block.run(index);
      } catch (const Error& error) {
        const std::scoped_lock lock(mutex);
        if (index > first_faulty) break;
        first_faulty = index;
        first_fault = error;
      }
    }
    const std::scoped_lock lock(mutex);
    if (counters) counters->add(own);
    overlap.add(own_overlap);
  };
  std::vector<std::thread> workers(std::min<uint64_t>(blocks, std::max(std::thread::hardware_concurrency(), 1U)));
  for (std::thread& worker : workers) worker = std::thread(work);
  for (std::thread& worker : workers) worker.join();
  if (first_fault) throw Error(*first_fault);
  if (unfinished) *unfinished = overlap.hand_over(*launch.kernel);
}

}  // namespace ptxsim
