#pragma once

#include "backends/vulkan/emit/glsl.h"

namespace rlxc {

// Throws if `arch` names no profile, or one that this build's glslang cannot compile for.
Target vulkan_target(const std::string& arch);

// The profiles of a package, best first.
std::vector<std::string> vulkan_archs(SpecialWork work);

// A validated SPIR-V 1.5 module.
std::string emit_spirv(const KernelDescriptor& descriptor, const Target& target);

}  // namespace rlxc
