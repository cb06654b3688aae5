#include "compiler/passes/recognize.h"

#include <cmath>

#include "compiler/graph/build.h"
#include "compiler/graph/composites.h"

namespace rlxc {
namespace {

using enum OpKind;

constexpr double kLargestMovedFactor = 0x1p31;  // As large as an extent, which a mean divides by.

// The Reduce node of which `y` is the mean.
Tensor as_mean(Tensor y) {
  if (y.is(Cast) && is_half(y.dtype())) y = y.input(0);
  const bool by_symbol = y.is(Div) && y.input(1).is(Extent);
  const auto [sum, factor] = by_symbol ? std::pair(y.input(0), 1.0) : peel_scale(y);
  if (!sum.is(Reduce) || sum.attributes().combine() != Add) return {};
  const Dim count = sum.input(0).shape().pick(sum.attrs<ReduceAttrs>().axes).elements();
  const bool divides =
      by_symbol ? y.input(1).attrs<ExtentAttrs>().value == count
                : count.is_constant() && is_rounding_of(1, factor * static_cast<double>(count.offset()), sum.dtype());
  return divides ? sum : Tensor();
}

// x / sqrt(mean(x * x) + epsilon), where x may be centred first.
Tensor match_norm(Tensor x, Tensor root) {
  if (!root.is(Sqrt)) return {};
  return either_order(root.input(0), Add, [&](Tensor variance, Tensor offset) -> Tensor {
    const Tensor squares = as_mean(variance);
    const std::optional<double> epsilon = constant_value(offset);
    if (!squares || !epsilon || squares.input(0) != widen(x * x)) return {};
    const Ints& axes = squares.attrs<ReduceAttrs>().axes;
    const Tensor centre = x.is(Sub) ? as_mean(x.input(1)) : Tensor();
    const bool centred = centre && centre.attrs<ReduceAttrs>().axes == axes && centre.input(0) == widen(x.input(0));
    return apply_along(centred ? LayerNorm : RmsNorm, centred ? x.input(0) : x, axes, NormAttrs{*epsilon});
  });
}

// exp(x - max(x)) / sum(exp(x - max(x)))
Tensor match_softmax(Tensor weights, Tensor sum) {
  if (!weights.is(Exp) || !weights.input(0).is(Sub) || !sum.is(Reduce)) return {};
  const Tensor x = weights.input(0).input(0);
  const Ints& axes = sum.attrs<ReduceAttrs>().axes;
  if (x.shape() != weights.shape() || weights.input(0).input(1) != reduce(x, Max, axes) ||
      sum != reduce(weights, Add, axes)) {
    return {};
  }
  return apply_along(Softmax, x, axes);
}

Tensor recognize_quotient(Tensor y) {
  const auto match = [](Tensor top, Tensor bottom) {
    const Tensor norm = match_norm(top, bottom);
    return norm ? norm : match_softmax(top, bottom);
  };
  if (y.is(Div)) return match(y.input(0), y.input(1));
  return either_order(y, Mul, [&](Tensor top, Tensor reciprocal) {
    return reciprocal.is(Div) && constant_value(reciprocal.input(0)) == 1 ? match(top, reciprocal.input(1)) : Tensor();
  });
}

// x, if `y` is concat(-second half of x, first half of x).
Tensor as_rotated(Tensor y) {
  if (!y.is(Concat) || y.node().inputs.size() != 2 || y.attrs<AxisAttrs>().axis != y.rank() - 1 ||
      !y.input(1).is(Slice)) {
    return {};
  }
  const Tensor x = y.input(1).input(0);
  const auto [second, sign] = y.input(0).is(Neg) ? std::pair(y.input(0).input(0), -1.0) : peel_scale(y.input(0));
  const Dim half = x.shape()[-1] / 2;
  if (x.shape() != y.shape() || half * 2 != x.shape()[-1] || sign != -1) return {};
  return second == slice(x, x.rank() - 1, half, half) && y.input(1) == slice(x, x.rank() - 1, 0, half) ? x : Tensor();
}

// x * cos + rotated(x) * sin
Tensor recognize_rope(Tensor y) {
  return either_order(y, Add, [&](Tensor straight, Tensor rotated_term) {
    return either_order(rotated_term, Mul, [&](Tensor rotated, Tensor sin) {
      return either_order(straight, Mul, [&](Tensor x, Tensor cos) {
        return as_rotated(rotated) == x && x.shape() == y.shape() ? make(Rope, {x, cos, sin}) : Tensor();
      });
    });
  });
}

}  // namespace

std::pair<Tensor, double> peel_scale(Tensor y) {
  double factor = 1;
  while (is_float(y.dtype()) && (y.is(Mul) || y.is(Div))) {
    const int side = y.is(Mul) && y.input(0).is(Constant) ? 0 : 1;
    if (!y.input(side).is(Constant)) break;
    const double value = y.input(side).attrs<ConstantAttrs>().value.real;
    const double total = y.is(Mul) ? factor * value : factor / value;
    if (!(std::abs(std::log2(std::abs(total))) <= std::log2(kLargestMovedFactor))) break;
    factor = total;
    y = y.input(1 - side);
  }
  return {y, factor};
}

bool is_rounding_of(double exact, double value, DType dtype) {
  const int bits = dtype == DType::BF16 ? 7 : dtype == DType::F16 ? 10 : dtype == DType::F32 ? 23 : 51;
  return std::abs(value - exact) <= std::ldexp(std::abs(exact), -bits);
}

Graph recognize_composites(const Graph& graph) {
  return rewrite(graph, [](Tensor y) -> Tensor {
    if (!is_float(y.dtype())) return {};
    if (y.dtype() == DType::F64) return decompose(y);  // Composites have no kernels in f64.
    for (const auto recognize : {recognize_activation, recognize_quotient, recognize_rope, recognize_attention}) {
      if (const Tensor composite = recognize(y)) return broadcast(composite, y.shape());
    }
    return {};
  });
}

}  // namespace rlxc
