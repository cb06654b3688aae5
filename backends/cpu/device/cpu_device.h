#pragma once

#include "runtime/session/device.h"

namespace rlxc {

// A CPU kernel's code is a position-independent image with no imports. It starts with this function, which runs one
// workgroup.
using CpuKernel = void (*)(const uint64_t* buffers, const int64_t* scalars, int64_t x, int64_t y, int64_t z);

constexpr size_t kCpuImageAlignment = 64;

// With `threads` 0, it uses all that the process may.
std::unique_ptr<Device> make_cpu_device(int threads = 0);

}  // namespace rlxc
