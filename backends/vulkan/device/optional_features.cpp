#include "backends/vulkan/device/optional_features.h"

#include <algorithm>
#include <string_view>

namespace rlxc::vulkan {
namespace {

using Words = std::span<const uint32_t>;

// SPIR-V's numbers.
enum SpirvOp : uint16_t {
  kUndef = 1,
  kExtension = 10,
  kExecutionMode = 16,
  kCapability = 17,
  kSDot = 4450,
  kSUDot = 4452
};
constexpr uint32_t kPackedDotInput = 6018, kDotProduct = 6019, kDenormCapability = 4464, kDenormMode = 4459;
constexpr size_t kModuleHeader = 5;

bool declares_byte_dots(uint32_t opcode, Words operands) {
  const std::string_view text(reinterpret_cast<const char*>(operands.data()), operands.size_bytes());
  return (opcode == kExtension && text.starts_with("SPV_KHR_integer_dot_product")) ||
         (opcode == kCapability && !operands.empty() && (operands[0] == kPackedDotInput || operands[0] == kDotProduct));
}

bool declares_subnormals(uint32_t opcode, Words operands) {
  return (opcode == kCapability && !operands.empty() && operands[0] == kDenormCapability) ||
         (opcode == kExecutionMode && operands.size() > 1 && operands[1] == kDenormMode);
}

}  // namespace

std::vector<uint32_t> cut_lacking_features(Words module, OptionalFeatures features) {
  const Words header = module.first(std::min(kModuleHeader, module.size()));
  std::vector<uint32_t> kept(header.begin(), header.end());
  for (Words rest = module.subspan(header.size()); !rest.empty();) {
    const Words instruction = rest.first(std::clamp<size_t>(rest[0] >> 16, 1, rest.size()));
    const Words operands = instruction.subspan(1);
    const uint32_t opcode = rest[0] & 0xffff;
    rest = rest.subspan(instruction.size());
    if (!features.has_byte_dots && declares_byte_dots(opcode, operands)) continue;
    if (!features.keeps_f16_subnormals && declares_subnormals(opcode, operands)) continue;
    if (!features.has_byte_dots && (opcode == kSDot || opcode == kSUDot) && operands.size() > 1) {
      kept.insert(kept.end(), {3 << 16 | kUndef, operands[0], operands[1]});  // Its type and its id stay.
    } else {
      kept.insert(kept.end(), instruction.begin(), instruction.end());
    }
  }
  return kept;
}

}  // namespace rlxc::vulkan
