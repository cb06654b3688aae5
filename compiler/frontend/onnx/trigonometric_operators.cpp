// The circular and hyperbolic functions that the graph lacks, in forms that stay accurate near 0 and do not overflow.

#include <numbers>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

using std::numbers::ln2, std::numbers::pi, std::numbers::sqrt2;

constexpr double kSquareSwampsOne = 1e9;

template <Tensor (*Function)(Tensor)>
Results in_full_precision(Call& c) {
  c.need(is_float(c[0].dtype()), "floats");
  return cast(Function(widen(c[0])), c[0].dtype());
}

Tensor with_sign_of(Tensor x, Tensor size) { return select(equals(x, 0), x, select(x < 0, -size, size)); }

// Two identities bring the argument below tan(pi / 8), where the Taylor series is short.
Tensor arctangent(Tensor x) {
  const Tensor is_steep = magnitude(x) > 1, slope = select(is_steep, 1 / magnitude(x), magnitude(x));
  const Tensor is_turned = slope > sqrt2 - 1, t = select(is_turned, (slope - 1) / (slope + 1), slope);
  Tensor series = like(x, 0);
  for (int term = x.dtype() == DType::F64 ? 20 : 8; term >= 0; --term) series = 1.0 / (2 * term + 1) - series * (t * t);
  const Tensor angle = series * t + or_zero(is_turned, like(x, pi / 4));
  return with_sign_of(x, select(is_steep, pi / 2 - angle, angle));
}

Tensor arcsine(Tensor x) { return arctangent(x / sqrt((1 - x) * (x + 1))); }
Tensor arccosine(Tensor x) { return arctangent(sqrt((1 - x) / (x + 1))) * 2; }
Tensor tangent(Tensor x) { return make(OpKind::Sin, {x}) / make(OpKind::Cos, {x}); }

Tensor half_exp_of_size(Tensor x) {
  const Tensor root = exp(magnitude(x) * 0.5);
  return root * 0.5 * root;
}

Tensor hyperbolic_cosine(Tensor x) { return half_exp_of_size(x) + 0.25 / half_exp_of_size(x); }

Tensor hyperbolic_sine(Tensor x) {
  const Tensor half = half_exp_of_size(x), t = make(OpKind::Tanh, {x * 0.5});
  return select(magnitude(x) < 1, t * 2 / (1 - t * t), with_sign_of(x, half - 0.25 / half));
}

Tensor area_sine(Tensor x) {
  const Tensor size = magnitude(x), near = log1p(size + x * x / (sqrt(x * x + 1) + 1));
  return with_sign_of(x, select(size > kSquareSwampsOne, logarithm(size) + ln2, near));
}

Tensor area_cosine(Tensor x) {
  return select(x > kSquareSwampsOne, logarithm(x) + ln2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)));
}

Tensor area_tangent(Tensor x) { return (log1p(x) - log1p(-x)) * 0.5; }

}  // namespace

Operators trigonometric_operators() {
  return {
      {"Acos", in_full_precision<arccosine>},
      {"Acosh", in_full_precision<area_cosine>},
      {"Asin", in_full_precision<arcsine>},
      {"Asinh", in_full_precision<area_sine>},
      {"Atan", in_full_precision<arctangent>},
      {"Atanh", in_full_precision<area_tangent>},
      {"Cos", [](Call& c) -> Results { return make(OpKind::Cos, {c[0]}); }},
      {"Cosh", in_full_precision<hyperbolic_cosine>},
      {"Sin", [](Call& c) -> Results { return make(OpKind::Sin, {c[0]}); }},
      {"Sinh", in_full_precision<hyperbolic_sine>},
      {"Tan", in_full_precision<tangent>},
  };
}

}  // namespace rlxc::onnx
