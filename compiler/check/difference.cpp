#include "compiler/check/difference.h"

#include <algorithm>
#include <cmath>

namespace rlxc {
namespace {

constexpr double kSingleTolerance = 1e-4, kHalfTolerance = 1e-2, kByteTolerance = 5e-2;

double distance(Scalar got, Scalar expected, double scale) {
  if (got.integer != expected.integer) return HUGE_VAL;
  if (got.real == expected.real || (std::isnan(got.real) && std::isnan(expected.real))) return 0;
  return std::isfinite(got.real - expected.real) ? std::abs(got.real - expected.real) / scale : HUGE_VAL;
}

}  // namespace

Difference compare(const Array& got, const Array& expected) {
  if (got.shape != expected.shape || is_float(got.dtype) != is_float(expected.dtype)) {
    return {HUGE_VAL, fmt::format("it is {}, not {}", got.type(), expected.type())};
  }
  double scale = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected.get(i).real)) scale = std::max(scale, std::abs(expected.get(i).real));
  }

  double worst = 0;
  int64_t position = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double error = distance(got.get(i), expected.get(i), scale > 0 ? scale : 1);
    if (error > worst) worst = error, position = i;
  }
  if (worst == 0) return {};
  const auto shown = [&](const Array& array) {
    const Scalar value = array.get(position);
    return is_float(array.dtype) ? fmt::format("{:.7g}", value.real) : std::to_string(value.integer);
  };
  return {worst, fmt::format("element {} is {}, not {}", Shape::of(got.shape).unflatten(position), shown(got),
                             shown(expected))};
}

double usual_tolerance(const Graph& compiled, Precision precision) {
  double tolerance = precision == Precision::BF16 ? kByteTolerance
                     : precision > Precision::F32 ? kHalfTolerance
                                                  : kSingleTolerance;
  for (const Node& node : compiled.nodes) {
    if (node.type.dtype == DType::F16) tolerance = std::max(tolerance, kHalfTolerance);
    if (node.type.dtype == DType::BF16 || node.has_layout<Int8Blocks>()) tolerance = kByteTolerance;
  }
  return tolerance;
}

}  // namespace rlxc
