#include <cmath>

#include "tests/support.h"

namespace rlxc {

using enum OpKind;
using enum DType;

TEST_CASE("offsets beyond 32 bits reach the right row") {
  Graph g;
  const Array table = Array::zeros(U8, {600'000, 8960});  // Untouched pages cost nothing.
  table.set(int64_t{599'999} * 8960 + 5, {.integer = 42});
  g.output("y", slice(gather(g.weight("table", {table}), g.input("id", {I32, {1}}), 0), 1, 4, 2));
  const Model model = test::compile(g);
  CHECK(test::values(Context(model).run({{"id", test::array(I32, {1}, {599'999})}})[0]) == std::vector<double>{0, 42});
}

TEST_SUITE_BEGIN("backend");

TEST_CASE("one compiled kernel serves rows that end mid-vector, and empty ones") {
  Graph g;
  const Dim rows = g.symbol({"rows"}), columns = g.symbol({"columns"});
  g.output("y", g.input("x", {F32, {rows, columns}}) * g.input("row", {F32, {columns}}) +
                    g.input("column", {F32, {rows, 1}}));
  std::vector<Bindings> shapes = {{{"rows", 0}, {"columns", 5}}};
  for (const int n : {0, 1, 7, 8, 9, 33, 8195}) shapes.push_back({{"rows", 2}, {"columns", n}});
  test::check_shapes(g, shapes);
}

TEST_CASE("views, pads, concats and gathers compose") {
  Graph g;
  const Dim n = g.symbol({"n", {1, 100}});
  const Tensor x = g.input("x", {F32, {n, 3, 20}}), ids = g.input("ids", {I32, {2, n}}) * 4;
  g.output("shuffled", reshape(transpose(reshape(x, {n, 3, 4, 5}), {3, 0, 2, 1}), {n * 5, 12}));
  g.output("reversed", slice(slice(x, 2, 19, 7, -3), 0, n - 1, n, -1));
  g.output("padded", pad(x, like(x, 7), {.shape = {n + 2, 2, 27}, .starts = {-1, 2, -3}}));
  g.output("joined", concat({x, slice(x, 2, 4, 1), broadcast(like(x, 2), {n, 3, n}), -x}, 2));
  g.output("stacked", concat({x, exp(x)}, 0));
  g.output("rows", gather(x, ids, 0));
  g.output("columns", gather(x, ids, 2));
  g.output("counted", cast(iota(g, x.shape(), 2), F32) / extent(g, n * 3, F32) + x);
  test::check_shapes(g, {{{"n", 1}}, {{"n", 11}}});
}

TEST_CASE("reshapes that no algebra can undo may follow one another, before and after a loop") {
  Graph g;
  const auto shuffled = [](Tensor x) {
    for (int turn = 0; turn < 12; ++turn) x = reshape(transpose(x, {1, 0}), x.shape());
    return x;
  };
  const Tensor x = g.input("x", {F32, {g.symbol({"n", {1, 99}}), 6}});
  g.output("y", shuffled(matmul(shuffled(x), test::random_weight(g, {6, 6}))));
  test::check_shapes(g, {{{"n", 5}}});
}

TEST_CASE("minus one to an infinite power is one") {
  Graph g;
  g.output("y", make(Pow, {g.input("x", {F32, {4}}), g.input("n", {F32, {4}})}));
  const Array powers = test::array(F32, {4}, {HUGE_VAL, -HUGE_VAL, NAN, 3});
  test::check_against_evaluator(g, {{{"x", test::array(F32, {4}, {-1})}, {"n", powers}}}, 0);
}

TEST_CASE("a concat takes a hundred inputs, and an empty one") {
  Graph g;
  std::vector<Tensor> parts = {g.input("past", {F32, {2, g.symbol({"past"})}})};
  for (int i = 0; i < 100; ++i) parts.push_back(g.input(std::to_string(i), {F32, {2, 8}}));
  g.output("y", concat(parts, 1));
  g.output("rows", concat({transpose(parts[0], {1, 0}), transpose(parts[1], {1, 0})}, 0));
  test::check_shapes(g, {{{"past", 0}}, {{"past", 3}}});
}

TEST_CASE("integer arithmetic is defined everywhere") {
  for (const DType dtype : {I8, U16, I32, U64, I64}) {
    Graph g;
    const Tensor a = g.input("a", {dtype, {16}}), b = g.input("b", {dtype, {16}});
    const Tensor bits = make(Xor, {a & b, make(Abs, {a}) | -b});
    g.output("y", concat({a / b, make(Rem, {a, b}), a * b - a, select(a < b, minimum(a, b), bits)}, 0));
    test::check_against_evaluator(
        g, {test::random_inputs(g),
            {{"a", test::array(dtype, {16}, {-1e30, 1e30, -11, 5})}, {"b", test::array(dtype, {16}, {-1, 0, 3})}}});
  }
}

TEST_CASE("widened integers compare with constants") {
  Graph g;
  for (const auto& [narrow, wide] : {std::pair{I8, I32}, {I16, I64}, {I32, I64}, {U8, I64}, {U32, U64}}) {
    const Tensor x = cast(g.input(to_string(narrow), {narrow, {32}}), wide);
    g.output(to_string(narrow), concat({x < like(x, 3), like(x, 2) < x, equal(x, like(x, 1))}, 0));
  }
  test::check_shapes(g);
}

TEST_CASE("casts round to even, saturate, and keep NaN") {
  Graph g;
  const std::vector<double> values = {
      0,   -0.7,     1.5, 2049, 2051, 259, 65519, 65520, -3e9, 1e30, 6e-8, 3e-5, 1000 * test::smallest_float(),
      NAN, -HUGE_VAL};
  const Tensor x = g.input("x", {F32, {std::ssize(values)}});
  for (const DType dtype : {Bool, U8, I32, I64, F16, BF16, F64}) {
    g.output(to_string(dtype), cast(x, dtype));
    g.output(to_string(dtype) + " and back", cast(cast(x, dtype), F32));
  }
  test::check_against_evaluator(g, {{{"x", test::array(F32, {std::ssize(values)}, values)}}}, 0);
}

TEST_CASE("NaN wins a minimum or maximum from any position") {
  Graph g;
  const Tensor x = g.input("x", {F32, {17, 17}});
  g.output("reduced", concat({reduce(x, Max, {1}), reduce(x, Min, {1}), reshape(reduce(x, Max, {0}), {17, 1})}, 1));
  g.output("paired", concat({maximum(x, like(x, 0)), minimum(like(x, 1), x), maximum(slice(x, 0, 0, 1), x)}, 0));
  const Arrays inputs = test::random_inputs(g);
  for (int64_t i = 0; i < 17; ++i) inputs.at("x").set(i * 18, {.real = NAN});
  test::check_against_evaluator(g, {inputs});
}

TEST_SUITE_END();

}  // namespace rlxc
