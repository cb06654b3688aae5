#pragma once

#include <span>

#include "runtime/base/array.h"

namespace rlxc {

// The element in which two arrays are furthest apart.
struct Difference {
  // As a share of that element's scale. Infinite if a shape, a NaN or an infinity differs, or an integer by more than
  // its slack.
  double error = 0;
  std::string detail = {};
};

// An element's scale is its size or, if that is more, the one at which its slack is an error of `usual_tolerance`.
// `slack` is empty if there is none.
Difference compare(const Array& got, const Array& expected, std::span<const double> slack, double usual_tolerance);

// For when the slack is not known. A small element may be what is left of a sum, so its scale is at least that of the
// array's typical elements, which a few vast ones, or a mask's many equal ones, do not raise.
Difference compare(const Array& got, const Array& expected);

}  // namespace rlxc
