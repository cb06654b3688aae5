#include <cmath>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

using enum OpKind;

template <OpKind Op>
Results same(Call& c) {
  std::vector<Tensor> inputs(c.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = c[i];
  return c.graph.apply(Op, inputs);
}

template <OpKind Op>
Results variadic(Call& c) {
  Tensor result = c[0];
  for (size_t i = 1; i < c.inputs.size(); ++i) result = make(Op, {result, c[i]});
  return result;
}

Tensor clamp(Tensor x, double low, double high) { return minimum(maximum(x, like(x, low)), like(x, high)); }
Tensor is_negative(Tensor x) { return x < like(x, 0); }

// log(1 + exp(x)), without overflow.
Tensor softplus(Tensor x) { return maximum(x, like(x, 0)) + log1p(exp(-make(Abs, {x}))); }

Results clip(Call& c) {
  Tensor x = c[0];
  if (c.opset < 11) return clamp(x, c.real("min", -HUGE_VAL), c.real("max", HUGE_VAL));
  if (c.has(1)) x = maximum(x, reshape(c[1], {}));
  return c.has(2) ? minimum(x, reshape(c[2], {})) : x;
}

Results modulo(Call& c) {
  const Tensor rest = make(Rem, {c[0], c[1]});
  if (c.integer("fmod", 0) != 0) return rest;
  return select(~equal(rest, like(rest, 0)) & make(Xor, {is_negative(rest), is_negative(c[1])}), rest + c[1], rest);
}

Results power(Call& c) {
  if (is_float(c[0].dtype())) return make(Pow, {c[0], cast(c[1], c[0].dtype())});
  const double exponent = constant_value(c[1]).value_or(-1);
  c.need(exponent >= 0 && exponent < 64 && exponent == std::floor(exponent),
         "a float base, or a constant whole exponent");
  Tensor product = like(c[0], 1);
  for (int i = 0; i < static_cast<int>(exponent); ++i) product = product * c[0];
  return broadcast(product, (c[0] + cast(c[1], c[0].dtype())).shape());
}

Results gelu(Call& c) {
  const std::string_view form = c.text("approximate", "none");
  c.need(form == "none" || form == "tanh", "approximate set to none or tanh");
  return make(form == "tanh" ? GeluTanh : Gelu, {c[0]});
}

Results is_infinite(Call& c) {
  const auto test = [&](const char* flag, double value) {
    return equal(c[0], like(c[0], c.integer(flag, 1) ? value : NAN));
  };
  return test("detect_positive", HUGE_VAL) | test("detect_negative", -HUGE_VAL);
}

Results dropout(Call& c) {
  c.need(!c.has(2) || constant_value(c[2]) == 0, "training_mode off");
  return {c[0], broadcast(constant(c.graph, DType::Bool, {.integer = 1}), c[0].shape())};
}

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", same<Abs>},
      {"Add", same<Add>},
      {"And", same<And>},
      {"Cast", [](Call& c) -> Results { return cast(c[0], element_type(c.integer("to"))); }},
      {"CastLike", [](Call& c) -> Results { return cast(c[0], c[1].dtype()); }},
      {"Ceil", [](Call& c) -> Results { return -make(Floor, {-c[0]}); }},
      {"Clip", clip},
      {"Cos", same<Cos>},
      {"Div", same<Div>},
      {"Dropout", dropout},
      {"Elu",
       [](Call& c) -> Results { return select(is_negative(c[0]), (exp(c[0]) + -1) * c.real("alpha", 1), c[0]); }},
      {"Equal", same<Equal>},
      {"Erf", same<Erf>},
      {"Exp", same<Exp>},
      {"Floor", same<Floor>},
      {"Gelu", gelu},
      {"Greater", [](Call& c) -> Results { return c[1] < c[0]; }},
      {"GreaterOrEqual", [](Call& c) -> Results { return make(LessEqual, {c[1], c[0]}); }},
      {"HardSigmoid",
       [](Call& c) -> Results { return clamp(c[0] * c.real("alpha", 0.2) + c.real("beta", 0.5), 0, 1); }},
      {"HardSwish", [](Call& c) -> Results { return c[0] * clamp(c[0] * (1.0 / 6) + 0.5, 0, 1); }},
      {"Identity", [](Call& c) -> Results { return c[0]; }},
      {"IsInf", is_infinite},
      {"IsNaN", [](Call& c) -> Results { return is_nan(c[0]); }},
      {"LeakyRelu", [](Call& c) -> Results { return select(is_negative(c[0]), c[0] * c.real("alpha", 0.01), c[0]); }},
      {"Less", same<Less>},
      {"LessOrEqual", same<LessEqual>},
      {"Log", same<Log>},
      {"Max", variadic<Max>},
      {"Mean",
       [](Call& c) -> Results { return variadic<Add>(c)[0] / like(c[0], static_cast<double>(c.inputs.size())); }},
      {"Min", variadic<Min>},
      {"Mish", [](Call& c) -> Results { return c[0] * make(Tanh, {softplus(c[0])}); }},
      {"Mod", modulo},
      {"Mul", same<Mul>},
      {"Neg", same<Neg>},
      {"Not", [](Call& c) -> Results { return ~c[0]; }},
      {"Or", same<Or>},
      {"PRelu", [](Call& c) -> Results { return select(is_negative(c[0]), c[0] * c[1], c[0]); }},
      {"Pow", power},
      {"Reciprocal", [](Call& c) -> Results { return like(c[0], 1) / c[0]; }},
      {"Relu", [](Call& c) -> Results { return maximum(c[0], like(c[0], 0)); }},
      {"Round", same<Round>},
      {"Sigmoid", same<Sigmoid>},
      {"Sign",
       [](Call& c) -> Results {
         return select(like(c[0], 0) < c[0], like(c[0], 1), select(is_negative(c[0]), like(c[0], -1), c[0]));
       }},
      {"Sin", same<Sin>},
      {"Softplus", [](Call& c) -> Results { return softplus(c[0]); }},
      {"Sqrt", same<Sqrt>},
      {"Sub", same<Sub>},
      {"Sum", variadic<Add>},
      {"Swish", [](Call& c) -> Results { return c[0] * make(Sigmoid, {c[0] * c.real("alpha", 1)}); }},
      {"Tanh", same<Tanh>},
      {"Where", same<Select>},
      {"Xor", same<Xor>},
  };
}

}  // namespace rlxc::onnx
