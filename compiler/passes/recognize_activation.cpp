// Exporters spell GELU in a dozen ways, so activations are recognised by their values, not by their form. An expression
// that is analytic in one tensor, and agrees with an activation at points across its range, is that activation.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/graph/build.h"
#include "compiler/passes/recognize.h"

namespace rlxc {
namespace {

using enum OpKind;

constexpr int kMaxDepth = 9;
constexpr auto kProbes = std::to_array({0.71, -0.37, 1.9, -1.3, 0.013, -2.7, 3.1, -4.3, 5.9, -9.7, 13.0, -31.0, 47.0});

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

struct Activation {
  OpKind op;
  double (*function)(double);
};

constexpr auto kActivations = std::to_array<Activation>({
    {Sigmoid, sigmoid},
    {Silu, [](double x) { return x * sigmoid(x); }},
    {Gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
    {GeluTanh, [](double x) { return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }},
});

bool is_curved(Tensor y) { return y.is(Exp) || y.is(Erf) || y.is(Tanh) || y.is(Sigmoid); }
bool is_analytic(Tensor y) { return is_curved(y) || y.is(Add) || y.is(Sub) || y.is(Mul) || y.is(Div) || y.is(Neg); }

// The value of `y` where `x` is `at`; NaN if it depends on anything else.
double value_at(Tensor y, Tensor x, double at, int depth = 0) {
  if (y == x || y.is(Constant)) return y == x ? at : y.attrs<ConstantAttrs>().value.real;
  if (!is_analytic(y) || depth == kMaxDepth) return NAN;
  const double a = value_at(y.input(0), x, at, depth + 1);
  if (std::isnan(a) || y.is(Sigmoid)) return sigmoid(a);
  const double b = y.node().inputs.size() == 2 ? value_at(y.input(1), x, at, depth + 1) : 0;
  return info(y.node().op).element(DType::F64, {.real = a}, {.real = b}).real;
}

// The tensors that `y` may be an activation of: each lies under a curved function.
void collect_arguments(Tensor y, bool under_curve, int depth, std::set<NodeId>& arguments) {
  if (under_curve && !y.is(Constant)) arguments.insert(y.id);
  if (!is_analytic(y) || depth == kMaxDepth) return;
  for (const Tensor input : y.inputs()) collect_arguments(input, under_curve || is_curved(y), depth + 1, arguments);
}

}  // namespace

Tensor recognize_activation(Tensor y) {
  if (!is_analytic(y) || is_curved(y)) return {};
  const double tolerance = is_half(y.dtype()) ? 1e-3 : 1e-6;  // The constants are rounded to this type.
  std::set<NodeId> arguments;
  collect_arguments(y, false, 0, arguments);
  for (const NodeId id : arguments) {
    const Tensor x{y.graph, id};
    for (const Activation& activation : kActivations) {
      const auto agrees = [&](double at) {
        const double expected = activation.function(at);
        return std::abs(value_at(y, x, at) - expected) <= tolerance * std::max(std::abs(expected), 0.5);
      };
      if (std::ranges::all_of(kProbes, agrees)) return make(activation.op, {x});
    }
  }
  return {};
}

}  // namespace rlxc
