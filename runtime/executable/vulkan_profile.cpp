#include "runtime/executable/vulkan_profile.h"

#include <bit>

#include "runtime/base/error.h"

namespace rlxc {

std::optional<VulkanProfile> VulkanProfile::parse(const std::string& name) {
  VulkanProfile profile;
  std::sscanf(name.c_str(), "subgroup%3d-mma%2dx%2dx%2d", &profile.subgroup_size, &profile.rows, &profile.columns,
              &profile.depth);
  return profile.is_valid() && profile.name() == name ? std::optional(profile) : std::nullopt;
}

std::string VulkanProfile::name() const {
  if (subgroup_size == 1) return "portable";
  return fmt::format("subgroup{}{}", subgroup_size,
                     has_matrices() ? fmt::format("-mma{}x{}x{}", rows, columns, depth) : "");
}

bool VulkanProfile::is_valid() const {
  const auto is_side = [](int side) { return side == 8 || side == 16; };
  if (subgroup_size < 1 || subgroup_size > 128 || !std::has_single_bit<unsigned>(subgroup_size)) return false;
  // The threads of a subgroup must be able to share out a matrix by rows.
  return !has_matrices() || (is_side(rows) && is_side(columns) && is_side(depth) && subgroup_size >= rows &&
                             subgroup_size <= rows * columns);
}

}  // namespace rlxc
