#include <cmath>
#include <numbers>

#include "compiler/frontend/rlx/operator.h"

namespace rlxc::rlx {
namespace {

using enum OpKind;
using std::numbers::pi;

template <OpKind Op>
Tensor unary(Tensor x) {
  return make(Op, {x});
}

template <OpKind Op>
Tensor binary(Tensor a, Tensor b) {
  return make(Op, {a, b});
}

Tensor is_negative(Tensor x) { return x < like(x, 0); }
Tensor hard_sigmoid(Tensor x) { return clamp(x * (1.0 / 6) + 0.5, 0, 1); }
Tensor sign(Tensor x) { return select(like(x, 0) < x, like(x, 1), select(is_negative(x), like(x, -1), x)); }

// For t in 0..1, to the precision of f32. Turning by pi / 4 keeps the argument of the Taylor series below 0.42.
Tensor atan_of_ratio(Tensor t) {
  const Tensor turns = like(t, std::tan(pi / 8)) < t, u = select(turns, (t + -1) / (t + 1), t);
  Tensor series = like(t, 0);
  for (int power = 17; power > 0; power -= 2) series = like(t, 1.0 / power) - series * (u * u);
  return select(turns, u * series + pi / 4, u * series);
}

Tensor angle(Tensor y, Tensor x) {
  if (!is_float(x.dtype()) || x.dtype() == DType::F64) {
    throw Error("an arctangent of {} is not supported", x.dtype()).fix("cast its operands to f32");
  }
  // The reciprocal tells -0 from 0.
  const auto has_sign_bit = [](Tensor v) { return is_negative(v) | is_negative(like(v, 1) / v); };
  const Tensor rise = unary<Abs>(widen(y)), run = unary<Abs>(widen(x));
  // Two zeros, or two infinities, have no quotient.
  const Tensor ratio = select(equal(rise, run), sign(rise), minimum(rise, run) / maximum(rise, run));
  Tensor result = atan_of_ratio(ratio);
  result = select(run < rise, like(result, pi / 2) - result, result);
  result = select(has_sign_bit(x), like(result, pi) - result, result);
  return cast(select(has_sign_bit(y), -result, result), x.dtype());
}

struct Unary {
  std::string_view name;
  Tensor (*apply)(Tensor);
};

struct Binary {
  std::string_view name;
  Tensor (*apply)(Tensor, Tensor);
};

constexpr Unary kActivations[] = {
    {"Gelu", unary<Gelu>},
    {"GeluApprox", unary<GeluTanh>},
    {"Silu", unary<Silu>},
    {"Relu", [](Tensor x) { return maximum(x, like(x, 0)); }},
    {"Sigmoid", unary<Sigmoid>},
    {"Tanh", unary<Tanh>},
    {"Exp", unary<Exp>},
    {"Log", unary<Log>},
    {"Sqrt", unary<Sqrt>},
    {"Rsqrt", [](Tensor x) { return like(x, 1) / sqrt(x); }},
    {"Neg", unary<Neg>},
    {"Abs", unary<Abs>},
    {"Sin", unary<Sin>},
    {"Cos", unary<Cos>},
    {"Tan", [](Tensor x) { return unary<Sin>(x) / unary<Cos>(x); }},
    {"Atan", [](Tensor x) { return angle(x, like(x, 1)); }},
    {"Recip", [](Tensor x) { return like(x, 1) / x; }},
    {"Round", unary<Round>},
    {"Floor", unary<Floor>},
    {"Ceil", [](Tensor x) { return -unary<Floor>(-x); }},
    {"Sign", sign},
    {"Softplus", softplus},
    {"Elu", [](Tensor x) { return select(is_negative(x), expm1(x), x); }},
    {"Erf", unary<Erf>},
    {"HardSwish", [](Tensor x) { return x * hard_sigmoid(x); }},
    {"HardSigmoid", hard_sigmoid},
    {"Mish", [](Tensor x) { return x * unary<Tanh>(softplus(x)); }},
    {"Softsign", [](Tensor x) { return x / (unary<Abs>(x) + 1); }},
    {"LogSigmoid", [](Tensor x) { return -softplus(-x); }},
};

constexpr Binary kArithmetic[] = {
    {"Add", binary<Add>},    {"Sub", binary<Sub>}, {"Mul", binary<Mul>}, {"Div", binary<Div>},    {"Max", binary<Max>},
    {"Min", binary<Min>},    {"Pow", binary<Pow>}, {"Mod", binary<Rem>}, {"BitAnd", binary<And>}, {"BitOr", binary<Or>},
    {"BitXor", binary<Xor>}, {"Shl", binary<Shl>}, {"Shr", binary<Shr>}, {"Atan2", angle},
};

constexpr Binary kComparisons[] = {
    {"Eq", binary<Equal>},
    {"Ne", [](Tensor a, Tensor b) { return ~equal(a, b); }},
    {"Lt", binary<Less>},
    {"Le", binary<LessEqual>},
    {"Gt", [](Tensor a, Tensor b) { return b < a; }},
    {"Ge", [](Tensor a, Tensor b) { return binary<LessEqual>(b, a); }},
};

Tensor activation(const Call& c) { return activate(c, "Activation", c[0]); }
Tensor arithmetic(const Call& c) { return row_named(kArithmetic, c.text("Binary")).apply(c[0], c[1]); }
Tensor compare(const Call& c) { return row_named(kComparisons, c.text("Compare")).apply(c[0], c[1]); }
Tensor convert(const Call& c) { return cast(c[0], element_type(c.text("to"))); }
Tensor where(const Call& c) { return select(cast(c[0], DType::Bool), c[1], c[2]); }
Tensor clamp_between(const Call& c) { return clamp(c[0], c.real("min"), c.real("max")); }

// The product is exact in a type of twice the width.
Tensor multiply_add(const Call& c) {
  const DType dtype = c[0].dtype(), wide = dtype == DType::F32 ? DType::F64 : is_half(dtype) ? DType::F32 : dtype;
  c.need(dtype != DType::F64 && c[1].dtype() == dtype && c[2].dtype() == dtype, "operands of one type other than f64");
  return cast(cast(c[0], wide) * cast(c[1], wide) + cast(c[2], wide), dtype);
}

Tensor swiglu(const Call& c) {
  c.need(c[0].rank() >= 1 && c[0].shape()[-1] % 2 == 0, "an even last extent");
  const Dim size = c[0].shape()[-1] / 2;
  const auto half = [&](bool first) { return slice(c[0], c[0].rank() - 1, first ? 0 : size, size); };
  const bool gate_first = c.integer("gate_first") != 0;
  const Tensor gate = unary<Silu>(half(gate_first)), y = gate * half(!gate_first);
  return c.has("cast_to") ? cast(y, element_type(c.text("cast_to"))) : y;
}

}  // namespace

Variants activation_variants() { return variants_of(kActivations); }

Tensor activate(const Call& c, std::string_view field, Tensor x) {
  if (!c.has(field)) return x;
  const std::string& name = c.text(field);
  c.need(is_float(x.dtype()) || name == "Relu" || name == "Neg" || name == "Abs" || name == "Sign", "floats");
  return row_named(kActivations, name).apply(x);
}

Operators elementwise_operators() {
  const Field cast_to = enum_field("cast_to", dtype_variants(), Presence::Optional);
  return {
      {{3, 3}, "Activation", {enum_field("Activation", activation_variants())}, 1, activation},
      {{4, 4}, "Cast", {enum_field("to", dtype_variants())}, 1, convert},
      {{5, 5}, "StopGradient", {}, 1, [](const Call& c) { return c.without_gradient(0); }},
      {{12, 12}, "Binary", {enum_field("Binary", variants_of(kArithmetic))}, 2, arithmetic},
      {{13, 13}, "Compare", {enum_field("Compare", variants_of(kComparisons))}, 2, compare},
      {{14, 14}, "Where", {}, 3, where},
      {{15, 15}, "Fma", {}, 3, multiply_add},
      {{50, 52}, "Clamp", {{"min", Wire::F32}, {"max", Wire::F32}}, 1, clamp_between},
      {{128, 141}, "FusedSwiGLU", {cast_to, {"gate_first", Wire::Bool}}, 1, swiglu},
  };
}

}  // namespace rlxc::rlx
