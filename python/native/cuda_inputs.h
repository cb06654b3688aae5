#pragma once

#include "python/native/tensors.h"
#include "runtime/session/context.h"

namespace rlxc::python {

// Makes one input's CUDA tensors dense without their leaving the GPU.
class CudaInput {
 public:
  // Valid until the next call, and for as long as `view` is. With a stream, the work is only queued there.
  Region dense(const View& view, const Device& device, std::optional<uint64_t> stream);

 private:
  // A kernel for the latest layout, with room for its result.
  struct Gatherer {
    Ints shape, strides;
    Region result;
    Model model;
    Context context{model};
  };

  std::unique_ptr<Gatherer> gatherer_;
};

}  // namespace rlxc::python
