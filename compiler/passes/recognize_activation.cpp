// Exporters spell GELU in a dozen ways, which differ in how they group and order its products. So an expression is
// multiplied out, into a sum of terms c * x^i * curve(u)^j, and is an activation if it has just that activation's
// terms:
//
//   x * (erf(x / 1.4142135) + 1) * 0.5   has   0.5 x + 0.5 x erf(u),   where u has   0.70710679 x
//
// Like terms are never added, so nothing can cancel or be absorbed. Coefficients must be exact, except for the
// irrational ones in u, which may be rounded to the expression's type.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/graph/build.h"
#include "compiler/passes/recognize.h"

namespace rlxc {
namespace {

using enum OpKind;

constexpr int kMaxDepth = 9;
constexpr size_t kMostTerms = 2;

using Terms = std::map<std::pair<int, int>, double>;  // By the powers of x and of the curve. Empty if there is no sum.

struct Spelling {
  OpKind activation, curve;
  Terms outer, inner;
};

const std::vector<Spelling>& spellings() {
  const auto cubic = [](double slope) { return Terms{{{1, 0}, slope}, {{3, 0}, slope * 0.044715}}; };
  static const Terms x = {{{1, 0}, 1}}, half_x = {{{1, 0}, 0.5}};
  static const Terms gated = {{{1, 1}, 1}}, half_gated = {{{1, 0}, 0.5}, {{1, 1}, 0.5}};
  static const std::vector<Spelling> all = {
      {Sigmoid, Sigmoid, {{{0, 1}, 1}}, x},
      {Sigmoid, Tanh, {{{0, 0}, 0.5}, {{0, 1}, 0.5}}, half_x},
      {Silu, Sigmoid, gated, x},
      {Silu, Tanh, half_gated, half_x},
      {Gelu, Erf, half_gated, {{{1, 0}, std::sqrt(0.5)}}},
      {GeluTanh, Tanh, half_gated, cubic(std::sqrt(2 / std::numbers::pi))},
      {GeluTanh, Sigmoid, gated, cubic(std::sqrt(8 / std::numbers::pi))},
  };
  return all;
}

Terms sum_of(Terms a, const Terms& b) {
  const size_t count = a.size() + b.size();
  if (a.empty() || b.empty() || count > kMostTerms) return {};
  a.insert(b.begin(), b.end());
  return a.size() == count ? a : Terms();
}

Terms product_of(const Terms& a, const Terms& b) {
  if (a.size() * b.size() > kMostTerms) return {};
  Terms product;
  for (const auto& [i, c] : a) {
    for (const auto& [j, d] : b) product[{i.first + j.first, i.second + j.second}] = c * d;
  }
  return product;
}

Terms number(double value) { return {{{0, 0}, value}}; }

// v, if `y` is 1 + exp(v). Dividing by that is multiplying by sigmoid(-v).
Tensor as_logistic_divisor(Tensor y) {
  return either_order(y, Add, [](Tensor one, Tensor power) {
    return constant_value(one) == 1 && power.is(Exp) ? power.input(0) : Tensor();
  });
}

bool is_curve(Tensor y) { return y.is(Erf) || y.is(Tanh) || y.is(Sigmoid); }
bool is_arithmetic(Tensor y) { return y.is(Add) || y.is(Sub) || y.is(Mul) || y.is(Div) || y.is(Neg); }

struct Expansion {
  Tensor x;
  std::optional<OpKind> curve = {};
  Terms inner = {};

  Terms expand(Tensor y, int depth = 0) {
    if (y == x) return {{{1, 0}, 1}};
    if (const std::optional<double> value = constant_value(y)) return number(*value);
    if (depth == kMaxDepth || (!is_curve(y) && !is_arithmetic(y))) return {};
    const Terms a = expand(y.input(0), depth + 1);
    if (a.empty()) return {};
    if (is_curve(y)) return curve_of(y.node().op, a);
    if (y.is(Neg)) return negated(a);
    if (y.is(Div)) return product_of(a, reciprocal(y.input(1), depth + 1));
    const Terms b = expand(y.input(1), depth + 1);
    return y.is(Mul) ? product_of(a, b) : sum_of(a, y.is(Sub) ? negated(b) : b);
  }

  Terms reciprocal(Tensor y, int depth) {
    if (const std::optional<double> value = constant_value(y)) return number(1 / *value);
    const Tensor exponent = as_logistic_divisor(y);
    return exponent ? curve_of(Sigmoid, negated(expand(exponent, depth))) : Terms();
  }

  // There may be only one.
  Terms curve_of(OpKind op, const Terms& argument) {
    if (curve) return {};
    curve = op;
    inner = argument;
    return {{{0, 1}, 1}};
  }

  static Terms negated(const Terms& a) { return product_of(a, number(-1)); }

  bool is(const Spelling& spelling) const {
    const bool is_irrational = spelling.activation == Gelu || spelling.activation == GeluTanh;
    const auto same = [&](const auto& found, const auto& exact) {
      return found.first == exact.first &&
             (is_irrational ? is_rounding_of(exact.second, found.second, x.dtype()) : found.second == exact.second);
    };
    return curve == spelling.curve && std::ranges::equal(inner, spelling.inner, same);
  }
};

// The tensors that `y` may be an activation of: each lies under a curve.
void collect_arguments(Tensor y, bool under_curve, int depth, std::set<NodeId>& arguments) {
  if (under_curve && !y.is(Constant)) arguments.insert(y.id);
  const bool curves = is_curve(y) || y.is(Exp);
  if ((!curves && !is_arithmetic(y)) || depth == kMaxDepth) return;
  for (const Tensor input : y.inputs()) collect_arguments(input, under_curve || curves, depth + 1, arguments);
}

}  // namespace

Tensor recognize_activation(Tensor y) {
  if (!is_arithmetic(y)) return {};
  std::set<NodeId> arguments;
  collect_arguments(y, false, 0, arguments);
  for (const NodeId id : arguments) {
    Expansion expansion{{y.graph, id}};
    const Terms outer = expansion.expand(y);
    for (const Spelling& spelling : spellings()) {
      if (outer == spelling.outer && expansion.is(spelling)) return make(spelling.activation, {expansion.x});
    }
  }
  return {};
}

}  // namespace rlxc
