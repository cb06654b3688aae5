#include <cmath>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

using enum OpKind;

template <OpKind Op>
Results same(Call& c) {
  return c.graph.apply(Op, c.inputs_from(0));
}

template <OpKind Op>
Results variadic(Call& c) {
  Tensor result = c[0];
  for (size_t i = 1; i < c.inputs.size(); ++i) result = make(Op, {result, c[i]});
  return result;
}

Results mean_of_inputs(Call& c) {
  Tensor sum = widen(c[0]);
  for (size_t i = 1; i < c.inputs.size(); ++i) sum = sum + widen(c[i]);
  return cast(sum / like(sum, static_cast<double>(c.inputs.size())), c[0].dtype());
}

Results clip(Call& c) {
  Tensor x = c[0];
  if (c.opset < 11) return clamp(x, c.real("min", -HUGE_VAL), c.real("max", HUGE_VAL));
  if (c.has(1)) x = maximum(x, reshape(c[1], {}));
  return c.has(2) ? minimum(x, reshape(c[2], {})) : x;
}

Results modulo(Call& c) {
  const Tensor rest = make(Rem, {c[0], c[1]});
  if (c.integer("fmod", 0) != 0) return rest;
  return select(~equals(rest, 0) & ((rest < 0) ^ (c[1] < 0)), rest + c[1], rest);
}

Results is_infinite(Call& c) {
  const auto test = [&](const char* flag, double value) {
    return equal(c[0], like(c[0], c.integer(flag, 1) ? value : NAN));
  };
  return test("detect_positive", HUGE_VAL) | test("detect_negative", -HUGE_VAL);
}

// By squaring, and it wraps. The last square is 0 or 1, so it stands for all the bits from there up.
Tensor integer_power(Tensor base, Tensor exponent) {
  const int last = 8 * size_of(base.dtype()) - 2;
  Tensor result = like(base, 1), square = base;
  for (int bit = 0; bit <= last; ++bit, square = square * square) {
    const Tensor rest = exponent >> bit;
    result = select((bit == last ? rest : rest & 1) > 0, result * square, result);
  }
  return or_zero((exponent > -1) | equals(magnitude(base), 1), result);
}

// It is truncated, so f32's digits are too few: the root of 5000^2 - 1 would be 5000.
Tensor fractional_power(Tensor integers, Tensor exponent) {
  return make(Pow, {cast(integers, DType::F64), cast(exponent, DType::F64)});
}

Results power(Call& c) {
  if (is_float(c[0].dtype())) return cast(make(Pow, {widen(c[0]), cast(c[1], widen(c[0]).dtype())}), c[0].dtype());
  const Tensor whole = integer_power(c[0], cast(c[1], DType::I64));
  if (!is_float(c[1].dtype())) return whole;
  return select(equal(c[1], rounded(c[1])), whole, cast(fractional_power(c[0], c[1]), c[0].dtype()));
}

// The graph takes counts modulo the width. Here a larger one shifts everything out.
Results bit_shift(Call& c) {
  const bool goes_left = c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  const int width = 8 * size_of(c[0].dtype());
  const Tensor emptied = !goes_left && is_signed(c[0].dtype()) ? c[0] >> (width - 1) : like(c[0], 0);
  return select(~(c[1] < 0) & (c[1] < width), make(goes_left ? Shl : Shr, {c[0], c[1]}), emptied);
}

Results pass_through(Call& c) { return c.has(0) || c.node.inputs.empty() ? c[0] : c.give({c.operand(0)}); }

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", same<Abs>},
      {"Add", same<Add>},
      {"And", same<And>},
      {"BitShift", bit_shift},
      {"BitwiseAnd", same<And>},
      {"BitwiseNot", [](Call& c) -> Results { return -c[0] - 1; }},
      {"BitwiseOr", same<Or>},
      {"BitwiseXor", same<Xor>},
      {"Ceil", [](Call& c) -> Results { return -make(Floor, {-c[0]}); }},
      {"Clip", clip},
      {"Div", same<Div>},
      {"Equal", same<Equal>},
      {"Erf", same<Erf>},
      {"Exp", same<Exp>},
      {"Expm1", [](Call& c) -> Results { return expm1(c[0]); }},
      {"Floor", same<Floor>},
      {"Greater", [](Call& c) -> Results { return c[1] < c[0]; }},
      {"GreaterOrEqual", [](Call& c) -> Results { return make(LessEqual, {c[1], c[0]}); }},
      {"Identity", pass_through},
      {"MemcpyFromHost", pass_through},  // ONNX Runtime leaves these in a model that it has optimised for a GPU.
      {"MemcpyToHost", pass_through},
      {"IsInf", is_infinite},
      {"IsNaN", [](Call& c) -> Results { return is_nan(c[0]); }},
      {"Less", same<Less>},
      {"LessOrEqual", same<LessEqual>},
      {"Log", same<Log>},
      {"Log1p", [](Call& c) -> Results { return cast(log1p(widen(c[0])), c[0].dtype()); }},
      {"Max", variadic<Max>},
      {"Mean", mean_of_inputs},
      {"Min", variadic<Min>},
      {"Mod", modulo},
      {"Mul", same<Mul>},
      {"Neg", same<Neg>},
      {"Not", [](Call& c) -> Results { return ~c[0]; }},
      {"Or", same<Or>},
      {"Pow", power},
      {"Reciprocal", [](Call& c) -> Results { return like(c[0], 1) / c[0]; }},
      {"Round", same<Round>},
      {"Sign",
       [](Call& c) -> Results { return select(c[0] > 0, like(c[0], 1), select(c[0] < 0, like(c[0], -1), c[0])); }},
      {"Sqrt", same<Sqrt>},
      {"Sub", same<Sub>},
      {"Sum", variadic<Add>},
      {"Where", same<Select>},
      {"Xor", same<Xor>},
  };
}

}  // namespace rlxc::onnx
