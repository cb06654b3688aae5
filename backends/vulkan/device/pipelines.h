#pragma once

#include "backends/vulkan/device/gpu.h"

namespace rlxc::vulkan {

// A module's kernels. Most are variants that few shapes need, so the driver compiles each when it is first used.
class Pipelines : public Module {
 public:
  Pipelines(std::shared_ptr<const Gpu> gpu, int subgroup_size, std::span<const Executable::Kernel> kernels,
            DiskCache cache);

  std::unique_ptr<Recording> record(Job job) const override;
  void compile_missing(std::vector<int> missing) const;

  const Gpu& gpu() const { return *gpu_; }
  VkPipeline operator[](int kernel) const { return kernels_[kernel].pipeline.get(); }

 private:
  struct Kernel {
    std::vector<uint32_t> words;
    uint32_t width = 1;  // Of its workgroup.
    Owned<VkPipeline> pipeline;
  };

  Kernel inspect(const Executable::Kernel& source) const;
  void compile(Kernel& kernel, VkPipelineCache cache) const;

  std::shared_ptr<const Gpu> gpu_;
  uint32_t subgroup_size_;
  DiskCache cache_;
  std::string cache_key_;
  mutable std::mutex mutex_;
  mutable std::vector<Kernel> kernels_;
};

}  // namespace rlxc::vulkan
