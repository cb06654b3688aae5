#include <cmath>

#include "compiler/graph/evaluate.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using enum OpKind;

// Both signs of each magnitude from 1e-30 up to `largest`, densely between 0.01 and 100.
Array sweep(double largest) {
  std::vector<double> values = {0, NAN};
  for (double x = 1e-30; x < largest; x *= x > 0.01 && x < 100 ? 1.01 : 1.7) values.insert(values.end(), {x, -x});
  return test::array(DType::F32, {std::ssize(values)}, values);
}

void check_accuracy(OpKind op, double relative, double absolute, double largest = 1e30) {
  const Array x = sweep(largest);
  Graph g;
  g.output("y", make(op, {g.input("x", x.type())}));
  const std::vector<double> expected = test::values(evaluate(g, {{"x", x}})[0]);
  for (const Target& target : test::targets()) {
    const Model model = test::compile(g, target);
    const std::vector<double> got = test::values(Context(model).run({{"x", x}})[0]);
    for (size_t i = 0; i < got.size(); ++i) {
      const bool same = got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]));
      if (same || std::abs(got[i] - expected[i]) <= relative * std::abs(expected[i]) + absolute) continue;
      FAIL(fmt::format("{}({}) is {}, not {}, on {}", op, x.get(i).real, got[i], expected[i], target.arch));
    }
  }
}

}  // namespace

TEST_CASE("the math functions are accurate across the range of f32") {
  constexpr double kUlp = 0x1p-23;
  check_accuracy(Exp, 2 * kUlp, 0x1p-149);
  check_accuracy(Log, 3 * kUlp, 0);
  check_accuracy(Tanh, 3 * kUlp, 0);
  check_accuracy(Erf, 3 * kUlp, 0);
  check_accuracy(Sin, 3 * kUlp, 1e-9, 1e7);
  check_accuracy(Cos, 3 * kUlp, 1e-9, 1e7);
  check_accuracy(Sigmoid, 3 * kUlp, 1e-37);
  check_accuracy(Silu, 3 * kUlp, 1e-35);
  check_accuracy(Gelu, 3 * kUlp, 1e-7);
  check_accuracy(GeluTanh, 3 * kUlp, 1e-7);
}

TEST_CASE("pow, fmod, exp and log get their special cases right") {
  const std::vector<double> values = {0, 1, -2, 2, 3, -3, 0.5, -7.25, 1e-40, 3e30, HUGE_VAL, -HUGE_VAL, NAN};
  Graph g;
  const Tensor x = g.input("x", {DType::F32, {std::ssize(values)}}), column = reshape(x, {std::ssize(values), 1});
  g.output("pow", make(Pow, {column, slice(x, 0, 0, 8)}));
  g.output("fmod", make(Rem, {column, x}));
  g.output("others", concat({exp(x), make(Log, {x}), make(Tanh, {x}), make(Erf, {x}), make(Sigmoid, {x})}, 0));
  test::check_against_evaluator(g, {{{"x", test::array(DType::F32, {std::ssize(values)}, values)}}});
}

}  // namespace rlxc
