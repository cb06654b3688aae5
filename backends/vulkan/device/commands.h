#pragma once

#include "backends/vulkan/device/pipelines.h"

namespace rlxc::vulkan {

// Writes a job into command buffers, which every run submits as they are.
std::unique_ptr<Recording> record_commands(const Pipelines& pipelines, Job job);

}  // namespace rlxc::vulkan
