#include "runtime/base/difference.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/base/error.h"

namespace rlxc {
namespace {

// In a normal sample, every size is within this many medians.
constexpr double kMedians = 16, kOwnSizes = 4;

double distance(Scalar got, Scalar expected, double scale) {
  if (got.integer != expected.integer) return HUGE_VAL;
  if (got.real == expected.real || (std::isnan(got.real) && std::isnan(expected.real))) return 0;
  return std::isfinite(got.real - expected.real) ? std::abs(got.real - expected.real) / scale : HUGE_VAL;
}

Difference find_worst(const Array& got, const Array& expected, const std::function<double(int64_t)>& error_at) {
  if (got.shape != expected.shape || is_float(got.dtype) != is_float(expected.dtype)) {
    return {HUGE_VAL, fmt::format("it is {}, not {}", got.type(), expected.type())};
  }
  double worst = 0;
  int64_t position = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double error = error_at(i);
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

}  // namespace

Difference compare(const Array& got, const Array& expected, std::span<const double> slack, double usual_tolerance) {
  return find_worst(got, expected, [&](int64_t i) {
    const Scalar a = got.get(i), b = expected.get(i);
    const double own = i < std::ssize(slack) ? slack[i] : 0;
    const bool is_excused =
        !is_float(got.dtype) && own > 0 && std::abs(a.as_real(got.dtype) - b.as_real(expected.dtype)) <= own;
    return is_excused ? 0 : distance(a, b, std::max(std::abs(b.real), own / usual_tolerance));
  });
}

Difference compare(const Array& got, const Array& expected) {
  std::vector<double> sizes;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double size = std::abs(expected.get(i).real);
    if (size > 0 && std::isfinite(size)) sizes.push_back(size);
  }
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  if (sizes.empty()) sizes = {1};
  const double typical = kMedians * sizes[(sizes.size() - 1) / 2];
  return find_worst(got, expected, [&](int64_t i) {
    const Scalar b = expected.get(i);
    return distance(got.get(i), b, std::min(sizes.back(), std::max(typical, kOwnSizes * std::abs(b.real))));
  });
}

}  // namespace rlxc
