#pragma once

#include <array>
#include <future>

#include "backends/cuda/device/gpu.h"

namespace rlxc::cuda {

using NcclId = std::array<char, 128>;

// The part of NCCL that rlxc calls, declared here so that building needs none.
// clang-format off
#define RLXC_NCCL_FUNCTIONS(X) \
  X(int, ncclGetVersion, int*) \
  X(const char*, ncclGetErrorString, int) \
  X(int, ncclGetUniqueId, NcclId*) \
  X(int, ncclCommInitRank, Handle*, int, NcclId, int) \
  X(int, ncclCommDestroy, Handle) \
  X(int, ncclCommAbort, Handle) \
  X(int, ncclCommGetAsyncError, Handle, int*) \
  X(int, ncclAllReduce, const void*, void*, size_t, int, int, Handle, Handle) \
  X(int, ncclAllGather, const void*, void*, size_t, int, Handle, Handle) \
  X(int, ncclReduceScatter, const void*, void*, size_t, int, int, Handle, Handle) \
  X(int, ncclBroadcast, const void*, void*, size_t, int, int, Handle, Handle)
// clang-format on

// A communicator among the GPUs of all ranks. The graphs that hold its calls must be destroyed before it is.
class Nccl {
 public:
  explicit Nccl(std::shared_ptr<const Gpu> gpu);  // Only loads the library. Throws a DeviceError.

  void connect();  // The first call waits for every rank's.
  // Queues a collective, or lets a graph capture it. The GPU's context must be current.
  [[nodiscard]] int enqueue(const Launch& launch, Handle stream) const;
  // Waits for work that holds collectives, and returns CUDA's result. Throws if a rank is lost meanwhile.
  [[nodiscard]] int await(int (*query)(Handle), Handle stream_or_event) const;
  void check(int result, std::string_view action) const;  // `action` completes "NCCL failed to ...".

 private:
#define RLXC_DECLARE(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  RLXC_NCCL_FUNCTIONS(RLXC_DECLARE)
#undef RLXC_DECLARE

  std::shared_ptr<const Gpu> gpu_;
  mutable bool is_lost_ = false;
  mutable Owned communicator_;
  mutable std::future<void> abort_;
};

}  // namespace rlxc::cuda
