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

std::unique_ptr<Device> open_device(std::string_view target, std::optional<int> index, const DeviceOptions& options,
                                    bool allows_software) {
  std::vector<DeviceEntry> entries = list_devices(target);
  // The ranks on one machine take its GPUs in turn.
  if (const auto real = std::ranges::count(entries, false, &DeviceEntry::is_software); real > 0 && !index) {
    std::rotate(entries.begin(), entries.begin() + World::current().rank_on_host % real, entries.begin() + real);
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
