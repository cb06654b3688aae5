#pragma once

#include "python/native/tensors.h"
#include "runtime/session/device.h"

namespace rlxc::python {

// Dense memory on a GPU. It keeps no model alive.
struct CudaTensor {
  DType dtype;
  Ints shape;
  int ordinal;
  Region memory;
  std::optional<uint64_t> stream = {};  // The one on which a run that writes it may still be queued.
};

}  // namespace rlxc::python
