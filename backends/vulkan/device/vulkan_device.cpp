#include "backends/vulkan/device/vulkan_device.h"

#include <algorithm>
#include <map>

#include "backends/vulkan/device/pipelines.h"
#include "runtime/executable/vulkan_profile.h"

namespace rlxc {
namespace {

using namespace vulkan;

constexpr uint32_t kCountTrips[] = {
#include "shaders/count_trips.comp.inc"
};
constexpr int64_t kProbedTrips = 1 << 18;

class VulkanDevice : public Device {
 public:
  VulkanDevice(const std::shared_ptr<const Adapter>& adapter, DiskCache cache) : gpu_(std::make_shared<Gpu>(adapter)) {
    // Half, since the driver counts for a whole vector of invocations, whose loops may differ in length.
    if (const int64_t trips = adapter->is_software() ? count_trips() : kProbedTrips; trips < kProbedTrips)
      gpu_->trip_budget = trips / 2;
    cache_ = std::move(cache);
  }

  std::string target() const override { return "vulkan"; }
  std::string description() const override {
    return fmt::format("{}, {}", gpu_->adapter->name(), &gpu_->adapter->properties12.driverInfo[0]);
  }
  std::vector<std::string> archs() const override { return gpu_->adapter->profiles(); }
  bool is_software() const override { return gpu_->adapter->is_software(); }

  std::unique_ptr<Module> load(std::string_view arch, std::span<const Executable::Kernel> kernels) const override {
    const VulkanProfile profile = VulkanProfile::parse(std::string(arch)).value_or(VulkanProfile());
    return std::make_unique<Pipelines>(gpu_, profile.subgroup_size, kernels, cache_);
  }

  int64_t largest_allocation() const override {
    return static_cast<int64_t>(std::min<uint64_t>({gpu_->adapter->properties11.maxMemoryAllocationSize,
                                                    gpu_->adapter->buffers.maxBufferSize, INT64_MAX})) /
           kRegionAlignment * kRegionAlignment;
  }

  std::shared_ptr<Allocation> allocate(int64_t bytes, Place place) const override {
    return gpu_->allocate(bytes, place);
  }

 private:
  int64_t count_trips() const {
    const Executable::Kernel probe{"count_trips", {reinterpret_cast<const char*>(kCountTrips), sizeof(kCountTrips)}};
    const Region result{gpu_->allocate(sizeof(uint32_t), Place::Staging), 0, sizeof(uint32_t)};
    Pipelines(gpu_, 1, {&probe, 1}, {}).record({.launches = {{0, {1, 1, 1}, {result}, {kProbedTrips}}}})->run({});
    return Scalar::load(DType::U32, result.bytes().data()).integer;
  }

  std::shared_ptr<Gpu> gpu_;
  DiskCache cache_;
};

}  // namespace

std::vector<DeviceEntry> list_vulkan_devices() {
  const auto instance = std::make_shared<const Instance>();
  std::multimap<int, DeviceEntry> ranked;
  for (VkPhysicalDevice handle : enumerate(VkPhysicalDevice{}, instance->EnumeratePhysicalDevices, instance->handle)) {
    const auto adapter = std::make_shared<const Adapter>(instance, handle);
    const bool is_discrete = adapter->properties.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    const auto open = [adapter](const DeviceOptions& options) {
      return std::make_unique<VulkanDevice>(adapter, options.cache);
    };
    ranked.emplace(adapter->is_software() ? 2 : !is_discrete,
                   DeviceEntry{adapter->name(), adapter->is_software(), open, is_discrete});
  }
  if (ranked.empty()) {
    throw DeviceError(
        Error("Vulkan's drivers find no device")
            .fix("install your GPU's Vulkan driver; in a container, also pass the GPU in with its graphics libraries"));
  }
  std::vector<DeviceEntry> entries;
  for (auto& [rank, entry] : ranked) entries.push_back(std::move(entry));
  return entries;
}

}  // namespace rlxc
