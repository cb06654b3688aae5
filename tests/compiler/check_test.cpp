#include <cmath>

#include "compiler/check/first_mismatch.h"
#include "compiler/graph/evaluate.h"
#include "compiler/graph/text_form.h"
#include "tests/support.h"

namespace rlxc {
namespace {

Graph three_layers(OpKind middle) {
  Graph g;
  Tensor x = g.input("x", {DType::F32, {g.symbol({"rows"}), 8}});
  for (const OpKind activation : {OpKind::Tanh, middle, OpKind::Sigmoid}) {
    g.source = fmt::format("layer{}", g.weights.size());
    x = make(activation, {matmul(x, test::random_weight(g, {8, 8}))});
  }
  g.output("y", x);
  return g;
}

}  // namespace

TEST_CASE("a fault that is planted in one kernel is found, and reproduced" * doctest::test_suite("backend")) {
  const Graph graph = three_layers(OpKind::Sin);
  const Compilation sound(graph, test::backend()), faulty(three_layers(OpKind::Cos), test::backend());
  const Arrays inputs = test::random_inputs(graph, {{"rows", 5}});
  const Arithmetic arithmetic(sound.graph(), test::targets().front());
  const auto search = [&](const Compilation& compilation) {
    return find_first_mismatch(sound, compilation.generate(test::targets().front()), test::device(), inputs,
                               {{"rows", 5}}, arithmetic, 1e-4);
  };
  CHECK(!search(sound));
  const std::optional<Mismatch> mismatch = search(faulty);
  REQUIRE(mismatch);
  CHECK(mismatch->sources == std::vector<std::string>{"layer1"});

  std::string text = to_text(mismatch->graph);
  const ExactArray exact = evaluate_with_slack(parse_graph(text), mismatch->inputs, arithmetic)[0];
  const auto run = [&] {
    const Model model = test::compile(parse_graph(text));
    Context context(model);
    const Array& got = context.run(mismatch->inputs)[0];
    return test::array(got.dtype, got.shape, test::values(got));
  };
  CHECK(compare(run(), to_array(exact)).error < 1e-5);
  text.replace(text.find("= sin"), 5, "= cos");
  CHECK(compare(run(), to_array(exact), exact.slack, 1e-4).error == doctest::Approx(mismatch->difference.error));
}

TEST_CASE("without slack, a difference is relative to the typical values, and only floats may have one") {
  const auto error = [](DType dtype, const std::vector<double>& got, const std::vector<double>& expected) {
    return compare(test::array(dtype, {3}, got), test::array(dtype, {3}, expected)).error;
  };
  CHECK(error(DType::F32, {8, 1, HUGE_VAL}, {8, 0, HUGE_VAL}) == 0.125);
  CHECK(error(DType::F32, {1, 3, -1e9}, {500, 9000, -1e9}) > 0.05);
  CHECK(error(DType::F32, {1, -1e9, -1e9}, {2, -1e9, -1e9}) > 0.01);
  CHECK(error(DType::F32, {NAN}, {NAN}) == 0);
  CHECK(error(DType::F32, {1, NAN}, {1, 1}) == HUGE_VAL);
  CHECK(error(DType::I32, {1000000}, {1000001}) == HUGE_VAL);
}

}  // namespace rlxc
