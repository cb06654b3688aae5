#include <cmath>
#include <utility>

#include "compiler/graph/evaluate.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using enum OpKind;

// Both signs of each magnitude from 1e-30 to 1e30, densely between 0.01 and 100.
Array sweep() {
  std::vector<double> values = {0, NAN};
  for (double x = 1e-30; x < 1e30; x *= x > 0.01 && x < 100 ? 1.01 : 1.7) values.insert(values.end(), {x, -x});
  return test::array(DType::F32, {std::ssize(values)}, values);
}

void check_accuracy(OpKind op, double relative, double absolute, const Array& x = sweep()) {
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

TEST_SUITE_BEGIN("backend");

TEST_CASE("the math functions are accurate across the range of f32") {
  constexpr double kUlp = 0x1p-23;
  check_accuracy(Exp, 2 * kUlp, test::smallest_float());
  check_accuracy(Log, 3 * kUlp, 0);
  check_accuracy(Tanh, 3 * kUlp, 0);
  check_accuracy(Erf, 3 * kUlp, 0);
  check_accuracy(Sin, 3 * kUlp, 1e-15);
  check_accuracy(Cos, 3 * kUlp, 1e-15);
  check_accuracy(Sigmoid, 3 * kUlp, 1e-37);
  check_accuracy(Silu, 3 * kUlp, 1e-35);
  check_accuracy(Gelu, 3 * kUlp, 1e-7);
  check_accuracy(GeluTanh, 3 * kUlp, 1e-7);
}

TEST_CASE("the math functions are accurate across the range of f64") {
  constexpr double kUlp = 0x1p-52;
  std::vector<double> values = {0, NAN, HUGE_VAL, 709.7};
  for (double x = 1e-300; x < 1e308; x *= x > 0.01 && x < 700 ? 1.02 : 3.7) values.insert(values.end(), {x, -x});
  const Array x = test::array(DType::F64, {std::ssize(values)}, values);
  for (const OpKind op : {Exp, Log, Tanh, Erf, Sin, Cos, Sigmoid}) check_accuracy(op, 3 * kUlp, 1e-307, x);
}

// The C library, and so the evaluator, is 8 ulps off here.
TEST_CASE("the cosine of the f64 that lies nearest to an odd multiple of pi / 2") {
  Graph g;
  g.output("y", make(Cos, {g.input("x", {DType::F64, {}})}));
  const Model model = test::compile(g);
  const double y = Context(model).run({{"x", test::array(DType::F64, {}, {0x1.6ac5b262ca1ffp849})}})[0].get(0).real;
  CHECK(std::abs(y / -4.6871659242546276e-19 - 1) <= 0x1p-51);
}

TEST_CASE("in f64, fmod is exact, and so is pow where f64 can hold its result") {
  std::vector<double> bases, exponents;
  const auto add = [&](double base, double exponent) { bases.push_back(base), exponents.push_back(exponent); };
  for (int n = -1000; n < 1024; n += 7) add(2, n), add(-0.5, -n);
  for (int base = 3; base < 400; ++base) {
    for (int n = 1; std::pow(base, n) < 0x1p53; ++n) add(base / -64.0, n), add(base * base, n / 2.0);
  }
  const size_t exact = bases.size();
  for (int i = 1; i < 2000; ++i) add(i * 0.00123, std::sin(i) * 690 / std::abs(std::log(i * 0.00123)));

  const Shape shape = {std::ssize(bases)};
  Graph g;
  const Tensor y = g.input("y", {DType::F64, shape}), power = make(Pow, {g.input("x", {DType::F64, shape}), y});
  g.output("power", power);
  g.output("rest", make(Rem, {power, y}));
  const Model model = test::compile(g);
  Context context(model);
  const std::span<const Array> outputs = context.run({{"x", test::array(DType::F64, {std::ssize(bases)}, bases)},
                                                      {"y", test::array(DType::F64, {std::ssize(bases)}, exponents)}});
  const std::vector<double> powers = test::values(outputs[0]), rests = test::values(outputs[1]);
  for (size_t i = 0; i < bases.size(); ++i) {
    const double expected = std::pow(bases[i], exponents[i]);
    const bool is_near = std::abs(powers[i] - expected) <= (i < exact ? 0 : 0x1p-52 * expected);
    if (is_near && rests[i] == std::fmod(powers[i], exponents[i])) continue;
    FAIL(fmt::format("pow({}, {}) is {}, and leaves {}", bases[i], exponents[i], powers[i], rests[i]));
  }
}

TEST_CASE("pow, fmod, exp and log get their special cases right") {
  const std::vector<double> values = {0,    1,        -2,        2,  3, -3, 0.5, -7.25, 1000 * test::smallest_float(),
                                      3e30, HUGE_VAL, -HUGE_VAL, NAN};
  DType dtype = DType::F32;
  SUBCASE("in f32") {}
  SUBCASE("in f64") { dtype = DType::F64; }
  Graph g;
  const Tensor x = g.input("x", {dtype, {std::ssize(values)}}), column = reshape(x, {std::ssize(values), 1});
  g.output("pow", make(Pow, {column, x}));
  g.output("roots", concat({make(Pow, {x, like(x, 0.5)}), make(Pow, {-x, like(x, -0.5)})}, 0));
  g.output("fmod", make(Rem, {column, x}));
  g.output("others", concat({exp(x), make(Log, {x}), make(Tanh, {x}), make(Erf, {x}), make(Sigmoid, {x})}, 0));
  test::check_against_evaluator(g, {{{"x", test::array(dtype, {std::ssize(values)}, values)}}});
}

TEST_CASE("pow is exact where f32 can hold its result, and accurate elsewhere") {
  std::vector<double> bases, exponents;
  const auto add = [&](double base, double exponent) { bases.push_back(base), exponents.push_back(exponent); };
  for (int n = -126; n < 128; ++n) add(2, n), add(-0.5, -n);
  for (int base = 2; base < 4096; ++base) {
    for (int n = 1; std::pow(base, n) < 0x1p24; ++n) add(base, n), add(base / -64.0, n), add(base * base, n / 2.0);
  }
  const size_t exact = bases.size();
  for (int i = 1; i < 2000; ++i) add(i * 0.00123, std::sin(i) * 85 / std::abs(std::log(i * 0.00123)));

  const Shape shape = {std::ssize(bases)};
  Graph g;
  g.output("z", make(Pow, {g.input("x", {DType::F32, shape}), g.input("y", {DType::F32, shape})}));
  const Array x = test::array(DType::F32, {std::ssize(bases)}, bases), y = test::array(DType::F32, x.shape, exponents);
  const Model model = test::compile(g);
  const std::vector<double> got = test::values(Context(model).run({{"x", x}, {"y", y}})[0]);
  for (int64_t i = 0; i < x.size(); ++i) {
    const double expected = std::pow(x.get(i).real, y.get(i).real);
    if (std::abs(got[i] - expected) <= (std::cmp_less(i, exact) ? 0 : 4e-7 * expected)) continue;
    FAIL(fmt::format("pow({}, {}) is {}, not {}", x.get(i).real, y.get(i).real, got[i], expected));
  }
}

TEST_CASE("rotary angles are right at the end of a long context, and ties round to even") {
  Graph g;
  const Tensor angles = g.input("frequencies", {DType::F32, {4}}) * 131071;
  g.output("table", concat({make(Sin, {angles}), make(Cos, {angles})}, 0));
  g.output("rounded", make(Round, {g.input("ties", {DType::F32, {6}})}));
  test::check_against_evaluator(g,
                                {{{"frequencies", test::array(DType::F32, {4}, {1, 0.5, 0x1p-6, 0x1p-13})},
                                  {"ties", test::array(DType::F32, {6}, {0.5, 1.5, 2.5, -0.5, -2.5, 8388607.5})}}},
                                1e-6);
}

TEST_CASE("arithmetic is neither reordered nor spared its NaNs") {
  Graph g;
  const Tensor x = g.input("x", {DType::F32, {4}});
  g.output("absorbed", (x + 0x1p30) + -0x1p30);
  g.output("zeroed", x * 0);
  const Model model = test::compile(g);
  Context context(model);
  const std::span<const Array> outputs = context.run({{"x", test::array(DType::F32, {4}, {1, NAN, HUGE_VAL, -3})}});
  CHECK(outputs[0].get(0).real == 0);
  CHECK((std::isnan(outputs[1].get(1).real) && std::isnan(outputs[1].get(2).real) &&
         std::signbit(outputs[1].get(3).real)));
}

TEST_SUITE_END();

}  // namespace rlxc
