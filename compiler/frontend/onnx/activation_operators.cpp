#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

Tensor gelu(Call& c, Tensor x) {
  return make(c.choice("approximate", {"none", "tanh"}) == "tanh" ? OpKind::GeluTanh : OpKind::Gelu, {x});
}

Tensor swish(Tensor x, double alpha) { return x * make(OpKind::Sigmoid, {x * alpha}); }
Tensor elu(Tensor x, double alpha) { return select(x < 0, expm1(x) * alpha, x); }

Results celu(Call& c) {
  const Tensor x = widen(c[0]), alpha = like(x, c.real("alpha", 1));
  return cast(select(x < 0, expm1(x / alpha) * alpha, x), c[0].dtype());
}

Results selu(Call& c) {
  return cast(elu(widen(c[0]), c.real("alpha", 1.6732632F)) * c.real("gamma", 1.050701F), c[0].dtype());
}

Results shrink(Call& c) {
  const Tensor x = is_float(c[0].dtype()) ? widen(c[0]) : cast(c[0], DType::F64);
  const double threshold = c.real("lambd", 0.5), bias = c.real("bias", 0);
  return cast(select(x < -threshold, x + bias, or_zero(x > threshold, x - bias)), c[0].dtype());
}

}  // namespace

Operators activation_operators() {
  return {
      {"Celu", celu},
      {"Elu", [](Call& c) -> Results { return elu(c[0], c.real("alpha", 1)); }},
      {"GeGLU", [](Call& c) -> Results { return gelu(c, c[0]) * c[1]; }},
      {"Gelu", [](Call& c) -> Results { return gelu(c, c[0]); }},
      {"HardSigmoid",
       [](Call& c) -> Results { return clamp(c[0] * c.real("alpha", 0.2) + c.real("beta", 0.5), 0, 1); }},
      {"HardSwish", [](Call& c) -> Results { return c[0] * clamp(c[0] * (1.0 / 6) + 0.5, 0, 1); }},
      {"LeakyRelu", [](Call& c) -> Results { return select(c[0] < 0, c[0] * c.real("alpha", 0.01), c[0]); }},
      {"Mish", [](Call& c) -> Results { return c[0] * make(OpKind::Tanh, {softplus(c[0])}); }},
      {"PRelu", [](Call& c) -> Results { return select(c[0] < 0, c[0] * c[1], c[0]); }},
      {"Relu", [](Call& c) -> Results { return maximum(c[0], like(c[0], 0)); }},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", [](Call& c) -> Results { return make(OpKind::Sigmoid, {c[0]}); }},
      {"Softplus", [](Call& c) -> Results { return softplus(c[0]); }},
      {"Softsign", [](Call& c) -> Results { return c[0] / (magnitude(c[0]) + 1); }},
      {"SwiGLU", [](Call& c) -> Results { return swish(c[0], c.real("alpha", 1)) * c[1]; }},
      {"Swish", [](Call& c) -> Results { return swish(c[0], c.real("alpha", 1)); }},
      {"Tanh", [](Call& c) -> Results { return make(OpKind::Tanh, {c[0]}); }},
      {"ThresholdedRelu", [](Call& c) -> Results { return or_zero(c[0] > c.real("alpha", 1), c[0]); }},
      {"com.microsoft.BiasGelu", [](Call& c) -> Results { return make(OpKind::Gelu, {c[0] + c[1]}); }},
      {"com.microsoft.FastGelu", [](Call& c) -> Results { return make(OpKind::GeluTanh, {c.plus(c[0], 1)}); }},
      {"com.microsoft.Gelu", [](Call& c) -> Results { return make(OpKind::Gelu, {c[0]}); }},
      {"com.microsoft.QuickGelu", [](Call& c) -> Results { return swish(c[0], c.real("alpha", 1.702F)); }},
  };
}

}  // namespace rlxc::onnx
