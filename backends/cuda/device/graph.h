#pragma once

#include "backends/cuda/device/functions.h"

namespace rlxc::cuda {

// Captures a job as a CUDA graph, which every run launches on the recording's own stream.
std::unique_ptr<Recording> record_graph(const Functions& functions, Job job);

}  // namespace rlxc::cuda
