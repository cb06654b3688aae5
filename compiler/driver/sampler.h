#pragma once

#include "compiler/driver/compile.h"

namespace rlxc {

// If the executable is a decoder for a GPU, gives it the kernels that choose its tokens there. A CPU needs none: its
// logits are where the host's Sampler reads them.
void add_sampler(Executable& executable, const Backend& backend, const Target& target, KernelForm form);

}  // namespace rlxc
