#pragma once

#include "runtime/session/device.h"

namespace rlxc {

// Discrete GPUs first, and software last. Throws a DeviceError if there is none.
std::vector<DeviceEntry> list_vulkan_devices();

}  // namespace rlxc
