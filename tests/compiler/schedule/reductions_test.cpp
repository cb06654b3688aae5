#include <cmath>

#include "tests/support.h"

namespace rlxc {

using enum OpKind;
using enum DType;

TEST_SUITE_BEGIN("backend");

TEST_CASE("reductions and scans run along any axes, empty ones too") {
  Graph g;
  const Dim n = g.symbol({"n"});
  const Tensor x = g.input("x", {F32, {3, n, 19}}), counts = g.input("counts", {I64, {3, n}});
  for (const Ints& axes : std::vector<Ints>{{0}, {1}, {2}, {0, 2}, {0, 1, 2}})
    g.output("sum " + join(axes), reduce(x * x, Add, axes) + 1);
  g.output("highest", reduce(x, Max, {1}));
  g.output("product", reduce(counts, Mul, {1}));
  g.output("any", reduce(counts < like(counts, -6), Max, {1}));
  g.output("running", scan(counts, Add, 1) * 2);
  g.output("running product", scan(x, Mul, 1));
  test::check_shapes(g, {{{"n", 0}}, {{"n", 1}}, {{"n", 21}}});
}

TEST_CASE("a scatter applies its updates in order, and skips rows that do not exist") {
  Graph g;
  const Dim n = g.symbol({"n"}), m = g.symbol({"m"});
  const Tensor table = g.input("table", {F32, {2, n, 12}}), updates = g.input("updates", {F32, {2, m, 12}});
  const Tensor rows = g.input("rows", {I64, {2, m, 12}}) * 9;
  g.output("each column", scatter(table, rows, updates, Update) + 1);
  g.output("whole rows", scatter(table, slice(rows, 2, 0, 1), updates));
  test::check_shapes(g, {{{"n", 0}, {"m", 3}}, {{"n", 5}, {"m", 0}}, {{"n", 60}, {"m", 9}}, {{"n", 70}, {"m", 50}}});
}

TEST_CASE("a sort picks any number of positions, and keeps equal elements in order") {
  Graph g;
  const Dim n = g.symbol({"n"});
  const Tensor x = g.input("x", {F32, {3, n}});
  g.output("all", argsort(g.input("counts", {I8, {3, n}}), {.k = n, .is_ascending = true}));
  g.output("best", argsort(sqrt(x + 0.9), {.k = min(n, 6)}));  // Some are NaN.
  g.output("bits", argsort(bitcast(x, U32), {.k = min(n, 1)}));
  test::check_shapes(g, {{{"n", 0}}, {{"n", 1}}, {{"n", 2}}, {{"n", 70}}});
}

TEST_CASE("a long sum keeps its digits") {
  Graph g;
  g.output("y", mean(g.input("x", {F32, {g.symbol({"n"})}}), {0}));
  const Model model = test::compile(g);
  CHECK(Context(model).run({{"x", test::array(F32, {3'000'000}, {1.1})}})[0].get(0).real ==
        doctest::Approx(1.1).epsilon(1e-7));
}

TEST_CASE("softmax and the norms serve rows of any length") {
  Graph g;
  const Tensor x = g.input("x", {F32, {3, g.symbol({"n"})}}) * 20;
  g.output("softmax", make(Softmax, {x}) + x * 0.01);
  for (const OpKind op : {LayerNorm, RmsNorm}) g.output(to_string(op), normalize(op, x, 1e-5) + x * 0.01);
  test::check_shapes(g, {{{"n", 1}}, {{"n", 31}}, {{"n", 32}}, {{"n", 33}}, {{"n", 1000}}});
}

TEST_CASE("norms survive a large mean, and softmax a row of infinities") {
  Graph g;
  g.output("y", normalize(LayerNorm, g.input("x", {F32, {g.symbol({"n"})}}), 1e-5));
  g.output("p", make(Softmax, {g.input("s", {F32, {2, 3}})}));
  const Array scores = test::array(F32, {2, 3}, {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL, -HUGE_VAL, 1e30, 0});
  test::check_against_evaluator(g, {{{"x", test::array(F32, {4}, {40000, 40001, 40002, 40003})}, {"s", scores}},
                                    {{"x", test::array(F32, {256}, {1234})}, {"s", scores}}});
}

TEST_CASE("f16 sums and statistics are kept in f32") {
  Graph g;
  const Tensor x = g.input("x", {F16, {2, 40}});
  g.output("norm", make(RmsNorm, {x}));
  g.output("product", matmul(x, g.weight("w", {test::array(F16, {40, 2}, {1})})) * 0.01);
  // Both sides round to f16 once, so they may land on neighbouring values.
  test::check_against_evaluator(g, {{{"x", test::array(F16, {2, 40}, {8000, 7000, 8100})}}}, 0x1p-10);
}

TEST_SUITE_END();

}  // namespace rlxc
