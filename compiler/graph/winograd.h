#pragma once

// Winograd's algorithm makes m outputs of a 3-tap filter with m + 2 multiplications in place of 3 m:
//
//   y = output * ((filter * g) . (input * x))
//
// Applied along both axes of an image, with m = 4, it does a 3x3 convolution with a quarter of the multiplications.

#include <cstdint>
#include <vector>

namespace rlxc {

struct Winograd {
  using Matrix = std::vector<std::vector<double>>;

  explicit Winograd(int64_t outputs);  // 2 or 4.

  Matrix input, filter, output;
};

}  // namespace rlxc
