#pragma once

#include <mutex>

#include "backends/cuda/device/gpu.h"
#include "backends/cuda/device/nccl.h"

namespace rlxc::cuda {

// A module's kernels. Most are variants that few shapes need, so the driver compiles each when it is first used.
class Functions : public Module {
 public:
  struct Function {
    std::string name, ptx;
    std::array<unsigned, 3> threads = {};
    int shared_bytes = 0;
    bool starts_early = false;  // Whether it may be launched while the kernel before it still runs.
    std::vector<TensorMap> tensor_maps = {};
    int processors = 0;  // Of the GPU, if the kernel is persistent.
    Owned module;
    Handle handle = nullptr;
  };

  // `identity` names the GPU and the driver, for the cache.
  Functions(std::shared_ptr<const Gpu> gpu, std::span<const Executable::Kernel> kernels, DiskCache cache,
            std::string identity);

  std::unique_ptr<Recording> record(Job job) const override;
  bool open_transport() override;
  void prepare(const Job& job) const;  // Loads its kernels, and connects the ranks if it has collectives.

  const Gpu& gpu() const { return *gpu_; }
  const Nccl& nccl() const { return *nccl_; }
  const Function& operator[](int kernel) const { return functions_[kernel]; }

 private:
  std::string assemble(Function& function) const;
  void load(Function& function) const;

  std::shared_ptr<const Gpu> gpu_;
  DiskCache cache_;
  std::string identity_;
  mutable std::mutex mutex_;
  mutable std::vector<Function> functions_;
  std::unique_ptr<Nccl> nccl_;
};

}  // namespace rlxc::cuda
