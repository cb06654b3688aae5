#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rlxc::vulkan {

// What a kernel uses where the device has it, and no profile demands. Each use stands behind a specialization constant,
// beside a slower way to the same result.
struct OptionalFeatures {
  bool has_byte_dots, keeps_f16_subnormals;
};

// A SPIR-V module without any mention of what is lacking, which a driver need not accept even in dead code.
std::vector<uint32_t> cut_lacking_features(std::span<const uint32_t> module, OptionalFeatures features);

}  // namespace rlxc::vulkan
