#pragma once

#include "compiler/graph/graph.h"
#include "compiler/kernel/target.h"

namespace rlxc {

// Where two arrays are furthest apart.
struct Difference {
  // As a share of the largest finite size that is expected. Infinite if a shape, an integer, a NaN or an infinity
  // differs.
  double error = 0;
  std::string detail = {};
};

Difference compare(const Array& got, const Array& expected);

// What rounding explains, given the narrowest type that the graph may compute in.
double usual_tolerance(const Graph& compiled, Precision precision);

}  // namespace rlxc
