#pragma once

#include "runtime/session/device.h"

namespace rlxc {

// In the driver's order. Throws a DeviceError if there is none.
std::vector<DeviceEntry> list_cuda_devices();

}  // namespace rlxc
