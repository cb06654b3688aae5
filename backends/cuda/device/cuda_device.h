#pragma once

#include "runtime/session/device.h"

namespace rlxc {

// In the driver's order. Throws a DeviceError if there is none.
std::vector<DeviceEntry> list_cuda_devices();

// These two are for sharing memory with other users of CUDA, and take one of those devices.
int cuda_ordinal(const Device& device);
void await_stream(const Device& device, uint64_t stream = 0);  // rlxc's own streams are not ordered with any other.

}  // namespace rlxc
