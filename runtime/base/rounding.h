#pragma once

#include <cstdint>

namespace rlxc {

// The coarsest that a compiled model does to its results and operands. Executables store the numbers.
enum class Rounding : uint8_t {
  Single,
  Half,  // To f16 or tf32.
  Byte,  // To bf16 or 8 bits.
};

// Of a right result's error, as a share of its scale.
constexpr double usual_tolerance(Rounding rounding) {
  return rounding == Rounding::Byte ? 5e-2 : rounding == Rounding::Half ? 1e-2 : 1e-4;
}

}  // namespace rlxc
