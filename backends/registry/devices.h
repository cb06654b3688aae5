#pragma once

// Finds the devices of every back end in this build.

#include "runtime/session/device.h"

namespace rlxc {

// In the order in which `auto` tries them.
inline const std::vector<std::string> kTargets = {"cuda", "vulkan", "cpu"};

// Best first. Throws a DeviceError, which says what to install, if there is none.
std::vector<DeviceEntry> list_devices(std::string_view target);

// The ranks on one machine take its best kind of device in turn, since the slowest sets their pace.
int device_for_rank(const std::vector<DeviceEntry>& entries, int rank_on_host);

// The device with this index or, without one, the first that opens. Throws a DeviceError.
std::unique_ptr<Device> open_device(std::string_view target, std::optional<int> index = {},
                                    const DeviceOptions& options = {}, bool allows_software = true);

}  // namespace rlxc
