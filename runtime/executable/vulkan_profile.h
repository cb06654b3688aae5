#pragma once

#include <optional>
#include <string>

namespace rlxc {

// What Vulkan code asks of a device, which its architecture's name spells out:
//
//   portable                  only the limits that Vulkan guarantees, and no subgroup operations
//   subgroup32                subgroups of 32, f16 conversions, and the limits of any desktop GPU
//   subgroup32-mma16x16x16    also f16 cooperative matrices, of these rows, columns and depth
struct VulkanProfile {
  int subgroup_size = 1;
  int rows = 0, columns = 0, depth = 0;

  static std::optional<VulkanProfile> parse(const std::string& name);
  std::string name() const;
  bool is_valid() const;

  bool has_matrices() const { return rows != 0; }
  int invocations() const { return subgroup_size == 1 ? 128 : has_matrices() ? std::max(256, 8 * subgroup_size) : 256; }
  int shared_bytes() const { return (subgroup_size == 1 ? 16 : rows * columns > 64 ? 48 : 32) << 10; }
};

}  // namespace rlxc
