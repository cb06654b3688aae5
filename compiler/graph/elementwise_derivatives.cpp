#include <cmath>
#include <numbers>

#include "compiler/graph/build.h"
#include "compiler/graph/derivatives.h"

namespace rlxc {
namespace {

Tensor operand(Tensor y, size_t position = 0) { return widen(y.input(position)); }
Tensor one_minus(Tensor x) { return like(x, 1) - x; }

// The chain rule. A gradient of 0 stays 0, since the branch that a select rejects may have an infinite slope.
Tensor chain(Tensor gradient, Tensor slope) {
  if (std::isfinite(constant_value(slope).value_or(NAN))) return gradient * slope;
  return select(equal(gradient, like(gradient, 0)), like(gradient, 0), gradient * slope);
}

// Of x * sigmoid(u).
Tensor gated_slope(Tensor x, Tensor u, Tensor slope_of_u) {
  const Tensor gate = make(OpKind::Sigmoid, {u});
  return gate + x * gate * one_minus(gate) * slope_of_u;
}

}  // namespace

Tensor zeros(Tensor of_type, const Shape& shape) { return broadcast(like(of_type, 0), shape); }
Tensor only_where(Tensor condition, Tensor x) { return select(condition, x, like(x, 0)); }

Error no_derivative_for(OpKind combine) {
  return Error("it has no derivative when it combines by {}", combine).fix("spell it with other operators");
}

Tensor derive_flat(Tensor, Tensor, size_t) { return {}; }
Tensor derive_copy(Tensor, Tensor g, size_t) { return g; }
Tensor derive_neg(Tensor, Tensor g, size_t) { return -g; }

Tensor derive_abs(Tensor y, Tensor g, size_t) {
  const Tensor x = y.input(0), zero = like(x, 0);
  return select(x < zero, -g, only_where(zero < x, g));
}

Tensor derive_sqrt(Tensor y, Tensor g, size_t) { return chain(g, like(g, 0.5) / widen(y)); }
Tensor derive_exp(Tensor y, Tensor g, size_t) { return chain(g, widen(y)); }
Tensor derive_log(Tensor y, Tensor g, size_t) { return chain(g, like(g, 1) / operand(y)); }
Tensor derive_tanh(Tensor y, Tensor g, size_t) { return chain(g, one_minus(widen(y) * widen(y))); }

Tensor derive_erf(Tensor y, Tensor g, size_t) {
  return chain(g, exp(-(operand(y) * operand(y))) * (2 * std::numbers::inv_sqrtpi));
}

Tensor derive_sin(Tensor y, Tensor g, size_t) { return chain(g, make(OpKind::Cos, {operand(y)})); }
Tensor derive_cos(Tensor y, Tensor g, size_t) { return chain(g, -make(OpKind::Sin, {operand(y)})); }
Tensor derive_cast(Tensor y, Tensor g, size_t) { return cast(g, operand(y).dtype()); }
Tensor derive_sub(Tensor, Tensor g, size_t input) { return input == 0 ? g : -g; }
Tensor derive_mul(Tensor y, Tensor g, size_t input) { return chain(g, operand(y, 1 - input)); }

Tensor derive_div(Tensor y, Tensor g, size_t input) {
  return chain(g, (input == 0 ? like(g, 1) : -widen(y)) / operand(y, 1));
}

Tensor derive_rem(Tensor y, Tensor g, size_t input) {
  return input == 0 ? g : chain(g, make(OpKind::Round, {(widen(y) - operand(y)) / operand(y, 1)}));
}

Tensor derive_pow(Tensor y, Tensor g, size_t input) {
  const Tensor base = operand(y), exponent = operand(y, 1), zero = like(g, 0);
  if (input == 1) return chain(g, only_where(~equal(base, zero), widen(y) * make(OpKind::Log, {base})));
  return chain(g, only_where(~equal(exponent, zero), exponent * make(OpKind::Pow, {base, exponent + -1})));
}

// Two operands that tie share the gradient. A constant bound takes all of it, which makes ReLU flat at 0, and lets its
// result stand in for its input.
Tensor derive_extreme(Tensor y, Tensor g, size_t input) {
  const Tensor other = y.input(1 - input);
  if (constant_value(other)) return only_where(~equal(y, other), g);
  return only_where(equal(y, y.input(input)), select(equal(y, other), g * 0.5, g));
}

Tensor derive_select(Tensor y, Tensor g, size_t input) { return only_where(input == 1 ? y.input(0) : ~y.input(0), g); }

Tensor derive_sigmoid(Tensor y, Tensor g, size_t) { return chain(g, widen(y) * one_minus(widen(y))); }
Tensor derive_silu(Tensor y, Tensor g, size_t) { return chain(g, gated_slope(operand(y), operand(y), like(g, 1))); }

Tensor derive_gelu(Tensor y, Tensor g, size_t) {
  const Tensor x = operand(y), share = (make(OpKind::Erf, {x * std::sqrt(0.5)}) + 1) * 0.5;
  return chain(g, share + x * exp(x * x * -0.5) * std::sqrt(0.5 / std::numbers::pi));
}

Tensor derive_gelu_tanh(Tensor y, Tensor g, size_t) {
  const double linear = std::sqrt(8 / std::numbers::pi), cubic = 0.044715 * linear;
  const Tensor x = operand(y);
  return chain(g, gated_slope(x, x * (x * x * cubic + linear), x * x * (3 * cubic) + linear));
}

}  // namespace rlxc
