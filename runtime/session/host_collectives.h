#pragma once

#include "runtime/session/device.h"

namespace rlxc {

// Lets a module that knows only kernels run jobs with collectives, which pass through the host's memory and its World.
std::unique_ptr<Module> with_host_collectives(std::unique_ptr<Module> module, const Device& device);

}  // namespace rlxc
