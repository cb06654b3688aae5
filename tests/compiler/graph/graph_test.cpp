#include <cmath>

#include "compiler/graph/evaluate.h"
#include "compiler/graph/text_form.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using enum DType;
using Values = std::vector<double>;

Tensor literal(Graph& g, DType dtype, const Ints& shape, const Values& values) {
  return g.weight("w", {test::array(dtype, shape, values)});
}

Values evaluated(Tensor y) {
  Graph g = *y.graph;
  g.outputs = {{"y", y.id}};
  return test::values(evaluate(g, {})[0]);
}

}  // namespace

TEST_CASE("the evaluator gives results worked by hand") {
  Graph g;
  const Tensor m = literal(g, F32, {2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(evaluated(matmul(m, transpose(m, {1, 0}))) == Values{14, 32, 32, 77});
  CHECK(evaluated(reduce(m, OpKind::Mul, {0})) == Values{4, 10, 18});
  CHECK(evaluated(scan(m, OpKind::Add, 1)) == Values{1, 3, 6, 4, 9, 15});
  CHECK(evaluated(slice(m, 1, 2, 2, -2)) == Values{3, 1, 6, 4});
  CHECK(evaluated(gather(m, literal(g, I32, {3}, {-1, 0, 9}), 1)) == Values{3, 1, 3, 6, 4, 6});
  const WindowAttrs window{.shape = {3}, .starts = {-1}, .steps = {1}, .window = {2}, .dilations = {1}};
  const Tensor image = literal(g, F32, {1, 3, 1}, {1, 2, 3});
  CHECK(evaluated(conv(image, literal(g, F32, {1, 2, 1}, {10, 1}), window)) == Values{1, 12, 23});

  const Tensor a = literal(g, I32, {4}, {-11, -7, 5, INT32_MIN}), b = literal(g, I32, {4}, {3, 3, 0, -1});
  CHECK(evaluated(a / b) == Values{-3, -2, -1, INT32_MIN});
  CHECK(evaluated(make(OpKind::Rem, {a, b})) == Values{-2, -1, 0, 0});
  CHECK(evaluated(extent(g, -11) / extent(g, 3)) == Values{-3});
  CHECK(evaluated(make(OpKind::LayerNorm, {literal(g, F32, {4}, {40000, 40001, 40002, 40003})}))[0] ==
        doctest::Approx(-1.3416408));
}

TEST_CASE("a node that makes no sense is refused by name") {
  Graph g;
  const Tensor x = g.input("x", {F32, {g.symbol({"seq"}), 768}});
  g.source = "ffn.up";
  CHECK_FAILS_WITH(matmul(x, g.input("w", {F32, {3072, 768}})),
                   "matmul 'ffn.up': the inner extents must agree, but are 768 and 3072");
  CHECK_FAILS_WITH(x + g.input("b", {F32, {5}}), "cannot broadcast [seq, 768] with [5]");
  CHECK_FAILS_WITH(x + cast(x, I32), "inputs of one type");
  CHECK_FAILS_WITH(exp(cast(x, I32)), "does not take i32");
  CHECK_FAILS_WITH(transpose(x, {0, 0}), "distinct axes");
  CHECK_FAILS_WITH(slice(x, 1, 700, 100), "within its input");
}

TEST_CASE("graph text parses back to the same graph") {
  Graph g;
  const Dim n = g.symbol({"n \"rows\"", {0, 64}, 2});
  g.source = "caf\xc3\xa9 # not a comment\n";
  const Tensor x = g.input("x", {F32, {n, 4}}) + slice(test::random_weight(g, {32, 4}), 0, 0, min(n, 32));
  g.output("y", select(x < like(x, -0.0), like(x, -HUGE_VAL), normalize(OpKind::RmsNorm, x, 1e-12)));
  g.remove_dead_nodes();
  const std::string text = to_text(g);
  CHECK(to_text(parse_graph(text)) == text);
  const Arrays inputs = test::random_inputs(g, {{"n \"rows\"", 6}});
  CHECK(test::values(evaluate(parse_graph(text), inputs)[0]) == test::values(evaluate(g, inputs)[0]));
  for (size_t size = 0; size + 1 < text.size(); size += 3) CHECK_FAILS_WITH(parse_graph(text.substr(0, size)), "Fix:");
}

TEST_CASE("graph text of version 1 stays readable, however an editor saved it") {
  const std::string text =
      "\xef\xbb\xbf# A comment.\r\nrlxc-graph 1\r\nsymbol n 1..8\r\n"
      "%0 = input name=x shape=[n, 2] : f32[n, 2]\r\n"
      "%7 = reduce %0 axes=[1] combine=max : f32[n, 1] from top\r\n"
      "output y %7\r\nend";
  REQUIRE(is_graph_text(text));
  CHECK(test::values(evaluate(parse_graph(text), {{"x", test::array(F32, {2, 2}, {1, 2, 4, 3})}})[0]) == Values{2, 4});
  const auto parse_with = [&](std::string_view from, std::string_view to) {
    parse_graph(std::string(text).replace(text.find(from), from.size(), to));
  };
  CHECK_FAILS_WITH(parse_with("f32[n, 1]", "f32[n, 2]"), "is declared f32[n, 2] but gives f32[n, 1]");
  CHECK_FAILS_WITH(parse_with("reduce %0", "reduce %3"), "line 5");
  CHECK_FAILS_WITH(parse_with("graph 1", "graph 3"), "version 3");
}

TEST_CASE("version 1 keys are translated, and those that an operator has no use for are ignored") {
  const std::string nodes =
      "%0 = input name=x dtype=i32 shape=[2, 2] axis=3 : i32[2, 2]\n"
      "%1 = matmul %0 %0 extent=2 real=4 : i32[2, 2]\n"
      "%2 = matmul %1 %0 extent=5 integer=7 : i32[2, 2]\n"
      "%3 = sort %2 extent=1 integer=1 window=[3] : i64[2, 1]\n"
      "%4 = cast %3 : f32[2, 1]\n"
      "%5 = attention %4 %4 %4 %4 : f32[2, 1]\n"
      "output y %5 end";
  const Graph g = parse_graph("rlxc-graph 1 " + nodes);
  const auto both = [&](NodeId id) {
    return operation_text(g[id].op, {}, g[id].attributes) + "; " +
           version1_operation_text(g[id].op, g[id].inputs, g[id].attributes);
  };
  CHECK(both(1) == "matmul paired=1; matmul %0 %0 extent=2");
  CHECK(both(2) == "matmul exact=1; matmul %1 %0 integer=1");
  CHECK(both(3) == "sort k=1 ascending=1; sort %2 extent=1 integer=1");
  CHECK(both(5) == "attention scale=0 has_mask=1; attention %4 %4 %4 %4");
  CHECK_FAILS_WITH(parse_graph("rlxc-graph 2 " + nodes), "an attribute of this operator");
}

TEST_CASE("docs/formats.md lists every operator's keys") {
  const Blob page = Blob::map_file(RLXC_SOURCE_DIR "/docs/formats.md");
  CHECK_MESSAGE(page.view().find(operator_table()) != std::string_view::npos, "It should have:\n", operator_table());
}

}  // namespace rlxc
