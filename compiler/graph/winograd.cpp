#include "compiler/graph/winograd.h"

#include <cmath>

namespace rlxc {

// Toom-Cook: evaluate at m + 1 points and at infinity, multiply, and interpolate.
Winograd::Winograd(int64_t outputs) : output(outputs) {
  // Reciprocal-like pairs lose fewer digits than the customary 1 and 2, and these are exact in binary.
  const std::vector<double> points =
      outputs == 2 ? std::vector{0.0, 1.0, -1.0} : std::vector{0.0, 0.625, -0.625, 1.5, -1.5};
  for (size_t j = 0; j <= points.size(); ++j) {
    const bool is_infinity = j == points.size();
    const double point = is_infinity ? 0 : points[j];
    // The polynomial whose roots are all the other points, and its value at this one.
    std::vector<double>& polynomial = input.emplace_back(points.size() + 1);
    polynomial[0] = 1;
    double value = 1;
    for (size_t other = 0; other < points.size(); ++other) {
      if (other == j) continue;
      for (size_t k = points.size() + 1; k-- > 0;) {
        polynomial[k] = (k > 0 ? polynomial[k - 1] : 0) - points[other] * polynomial[k];
      }
      value *= point - points[other];
    }
    filter.push_back(is_infinity ? std::vector{0.0, 0.0, 1.0}
                                 : std::vector{1 / value, point / value, point * point / value});
    for (int i = 0; i < outputs; ++i) output[i].push_back(is_infinity ? i == outputs - 1 : std::pow(point, i));
  }
}

}  // namespace rlxc
