#include "backends/vulkan/device/pipelines.h"

#include <cstring>

#include "backends/vulkan/device/commands.h"
#include "backends/vulkan/device/optional_features.h"
#include "runtime/base/thread_pool.h"

namespace rlxc::vulkan {
namespace {

constexpr size_t kHeaderWords = 5;
constexpr uint32_t kOpExecutionMode = 16, kOpCapability = 17, kLocalSize = 17;

}  // namespace

Pipelines::Pipelines(std::shared_ptr<const Gpu> gpu, int subgroup_size, std::span<const Executable::Kernel> kernels,
                     DiskCache cache)
    : gpu_(std::move(gpu)), subgroup_size_(subgroup_size), cache_(std::move(cache)) {
  std::string code;
  for (const Executable::Kernel& kernel : kernels) {
    kernels_.push_back(inspect(kernel));
    code += DiskCache::name_for({kernel.code});
  }
  cache_key_ = DiskCache::name_for({code, gpu_->adapter->identity()});
}

// A driver need not survive a module that asks for more than it has.
Pipelines::Kernel Pipelines::inspect(const Executable::Kernel& source) const {
  Kernel kernel{std::vector<uint32_t>(source.code.size() / sizeof(uint32_t))};
  std::memcpy(kernel.words.data(), source.code.data(), kernel.words.size() * sizeof(uint32_t));
  const Adapter& adapter = *gpu_->adapter;
  kernel.words = cut_lacking_features(kernel.words, {adapter.has_byte_dots(), adapter.keeps_f16_subnormals()});
  const auto refuse = [&](std::string_view need) {
    return DeviceError(Error("kernel {} needs {}, which {} lacks", source.name, need, adapter.name())
                           .fix("use 32-bit types and a smaller workgroup, or another target"));
  };
  for (size_t at = kHeaderWords; at + kHeaderWords < kernel.words.size(); at += std::max(kernel.words[at] >> 16, 1U)) {
    const uint32_t *operands = &kernel.words[at + 1], opcode = kernel.words[at] & 0xffff;
    if (opcode == kOpCapability && !adapter.has_capability(operands[0])) throw refuse("64-bit floats or wider atomics");
    if (opcode != kOpExecutionMode || operands[1] != kLocalSize) continue;
    kernel.width = operands[2];
    for (int axis = 0; axis < 3; ++axis) {
      if (operands[2 + axis] > adapter.limits().maxComputeWorkGroupSize[axis]) throw refuse("a wider workgroup");
    }
  }
  return kernel;
}

void Pipelines::compile(Kernel& kernel, VkPipelineCache cache) const {
  const Instance& vk = gpu_->vk;
  const Owned<VkShaderModule> shader = gpu_->create(vk.CreateShaderModule, vk.DestroyShaderModule,
                                                    {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                                     .codeSize = kernel.words.size() * sizeof(uint32_t),
                                                     .pCode = kernel.words.data()});
  const Adapter& adapter = *gpu_->adapter;
  // In the order of the ids that the files of shaders/ give them.
  const uint32_t values[] = {gpu_->trip_budget, adapter.is_software(), adapter.has_byte_dots(),
                             adapter.keeps_f16_subnormals()};
  std::array<VkSpecializationMapEntry, std::size(values)> entries{};
  for (uint32_t id = 0; id < entries.size(); ++id)
    entries.at(id) = {id, id * uint32_t{sizeof(uint32_t)}, sizeof(uint32_t)};
  const VkSpecializationInfo constants{entries.size(), entries.data(), sizeof(values), values};
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr, subgroup_size_};
  const VkPhysicalDeviceSubgroupSizeControlProperties& sizes = adapter.sizes;
  const bool has_subgroups = subgroup_size_ > 1, is_full = has_subgroups && kernel.width % subgroup_size_ == 0;
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = has_subgroups && sizes.minSubgroupSize != sizes.maxSubgroupSize ? &size : nullptr,
                .flags = is_full ? VkFlags{VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT} : 0U,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader.get(),
                .pName = "main",
                .pSpecializationInfo = &constants},
      .layout = gpu_->pipeline_layout()};
  VkPipeline pipeline = VK_NULL_HANDLE;
  check(vk.CreateComputePipelines(gpu_->device(), cache, 1, &info, nullptr, &pipeline), "compile a kernel");
  kernel.pipeline = gpu_->own(pipeline, vk.DestroyPipeline);
}

void Pipelines::compile_missing(std::vector<int> missing) const {
  const std::scoped_lock lock(mutex_);
  std::erase_if(missing, [&](int kernel) { return kernels_[kernel].pipeline != nullptr; });
  if (missing.empty()) return;
  const Instance& vk = gpu_->vk;
  const std::string before = cache_.read(cache_key_).value_or("");
  const Owned<VkPipelineCache> cache = gpu_->create(vk.CreatePipelineCache, vk.DestroyPipelineCache,
                                                    {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                                     .initialDataSize = before.size(),
                                                     .pInitialData = before.data()});
  in_parallel(missing.size(), [&](size_t i) { compile(kernels_[missing[i]], cache.get()); });

  size_t size = 0;
  vk.GetPipelineCacheData(gpu_->device(), cache.get(), &size, nullptr);
  std::string after(size, '\0');
  if (vk.GetPipelineCacheData(gpu_->device(), cache.get(), &size, after.data()) != VK_SUCCESS) return;
  after.resize(size);
  if (after != before) cache_.write(cache_key_, after);
}

std::unique_ptr<Recording> Pipelines::record(Job job) const { return record_commands(*this, std::move(job)); }

}  // namespace rlxc::vulkan
