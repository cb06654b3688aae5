#include "backends/registry/devices.h"

#include <algorithm>

#include "backends/cpu/device/cpu_device.h"
#include "backends/cuda/device/cuda_device.h"
#include "backends/vulkan/device/vulkan_device.h"
#include "runtime/session/world.h"

namespace rlxc {

std::vector<DeviceEntry> list_devices(std::string_view target) {
  if (target == "cpu")
    return {{"cpu", false, [](const DeviceOptions& options) { return make_cpu_device(options.threads); }}};
#ifdef RLXC_CUDA_DEVICE
  if (target == "cuda") return list_cuda_devices();
#endif
#ifdef RLXC_VULKAN_DEVICE
  if (target == "vulkan") return list_vulkan_devices();
#endif
  throw DeviceError(
      Error("this build of rlxc has no {} back end", target).fix("run `scripts/setup build`, and build again"));
}

int device_for_rank(const std::vector<DeviceEntry>& entries, int rank_on_host) {
  const auto is_of_best_kind = [&](const DeviceEntry& entry) {
    return entry.is_software == entries[0].is_software && entry.is_discrete == entries[0].is_discrete;
  };
  return rank_on_host % static_cast<int>(std::ranges::count_if(entries, is_of_best_kind));
}

std::unique_ptr<Device> open_device(std::string_view target, std::optional<int> index, const DeviceOptions& options,
                                    bool allows_software) {
  std::vector<DeviceEntry> entries = list_devices(target);
  if (!index && !entries.empty()) {
    const auto own = entries.begin() + device_for_rank(entries, World::current().rank_on_host);
    std::rotate(entries.begin(), own, own + 1);
  }
  std::optional<DeviceError> first_failure;
  for (int i = 0; i < std::ssize(entries); ++i) try {
      if (index.value_or(i) != i) continue;
      if (allows_software || !entries[i].is_software) return entries[i].open(options);
      throw DeviceError(
          Error("{} is software, not a GPU", entries[i].name).fix("to use it all the same, pass --target={}", target));
    } catch (const DeviceError& error) {
      if (!first_failure) first_failure = error;
    }
  throw first_failure.value_or(DeviceError(
      Error("there is no {} device {}", target, index.value_or(0)).fix("`rlxc devices` lists what there is")));
}

}  // namespace rlxc
