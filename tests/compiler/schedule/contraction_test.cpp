#include <cmath>

#include "compiler/driver/kernel_set.h"
#include "compiler/graph/evaluate.h"
#include "compiler/passes/fast_convolution.h"
#include "runtime/base/difference.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using enum OpKind;
using enum DType;

WindowAttrs window(const Shape& image, const Ints& sizes, int64_t step, int64_t pad, int64_t dilation = 1) {
  WindowAttrs attributes{.starts = Shape::filled(std::ssize(sizes), -pad),
                         .steps = Ints(sizes.size(), step),
                         .window = sizes,
                         .dilations = Ints(sizes.size(), dilation)};
  for (int axis = 0; axis < std::ssize(sizes); ++axis)
    attributes.shape.push_back((image[axis + 1] + 2 * pad - (sizes[axis] - 1) * dilation - 1) / step + 1);
  return attributes;
}

}  // namespace

TEST_CASE("Winograd's tiles give the plain convolution, also where they overhang the image") {
  for (const bool is_symbolic : {true, false}) {
    Graph g;
    const Tensor x = g.input("x", {F32, {1, is_symbolic ? g.symbol({"h", {1, 999}}) : 1, is_symbolic ? 6 : 63, 32}});
    const Tensor filters = test::random_weight(g, {1, 9 * 32, 35}) * 0.1;
    g.output("y", maximum(conv(x, filters, window(x.shape(), {3, 3}, 1, 1)), like(x, 0)));
    CHECK(test::kernels_of(g) == "to_tiles matmul from_tiles");
    const Arrays inputs = test::random_inputs(g, {{"h", 5}});
    test::check_against_evaluator(g, {inputs});
    test::check_against_evaluator(use_winograd(g), {inputs});
  }
}

TEST_CASE("with Winograd's tiles, a NaN, an infinity or a huge pixel reaches only the windows that hold it") {
  for (const int64_t width : {6, 63}) {  // Tiles of 4 and of 2.
    Graph g;
    const Tensor x = g.input("x", {F32, {1, width == 6 ? g.symbol({"h", {1, 999}}) : 2, width, 32}});
    g.output("y", conv(x, test::random_weight(g, {1, 9 * 32, 35}) * 0.1, window(x.shape(), {3, 3}, 1, 1)) + 1);
    std::vector<Arrays> inputs;
    for (const double value : {double{NAN}, -HUGE_VAL, 3e38}) {
      const Array& image = inputs.emplace_back(test::random_inputs(g, {{"h", 5}})).at("x");
      image.set(value < 0 ? image.size() - 1 : (width + 3) * 32, {.real = value});
    }
    test::check_against_evaluator(g, inputs);
    test::check_against_evaluator(use_winograd(g), {inputs[0], inputs[1]});
  }
}

TEST_CASE("matmul blocks weights that exceed the cache") {
  Graph g;
  const Tensor w = test::random_weight(g, {200, 200}), x = g.input("x", {F32, {g.symbol({"m"}), 200}});
  g.output("y", matmul(x, transpose(w, {1, 0})));
  // Too many rows for the evaluator, so the many are compared with the few.
  const Arrays few = {{"x", test::array(F32, {1, 200}, {0.5, -1, 0.25, 2})}};
  test::check_against_evaluator(g, {few, test::random_inputs(g, {{"m", 8}})});
  const Model model = test::compile(g);
  const Array expected = test::array(F32, {301, 200}, test::values(Context(model).run(few)[0]));
  CHECK(test::values(Context(model).run({{"x", test::array(F32, {301, 200}, {0.5, -1, 0.25, 2})}})[0]) ==
        test::values(expected));
}

TEST_CASE("deep products keep their sums between passes") {
  Graph g;
  const Dim m = g.symbol({"m"});
  const Tensor x = g.input("x", {F32, {m, 1100}}), image = g.input("image", {F32, {1, 3, 5, 520}});
  g.output("y", matmul(x, test::random_weight(g, {1100, 70}) * 0.1) + g.input("residual", {F32, {m, 70}}));
  g.output("z", conv(image, test::random_weight(g, {1, 2 * 520, 17}) * 0.1, window(image.shape(), {1, 2}, 1, 0)));
  g.output("gelu", make(Gelu, {matmul(slice(x, 1, 0, 9), test::random_weight(g, {9, 96}))}));
  test::check_shapes(g, {{{"m", 2}}, {{"m", 11}}});
}

TEST_CASE("bf16 operands are multiplied in pairs, wherever they lie and however many channels they have") {
  Graph g;
  const Dim m = g.symbol({"m"}), k = g.symbol({"k"});
  // These are exact in bf16, and their sums are not.
  const auto whole = [](Tensor x) { return make(Round, {x * 100}); };
  const auto weight = [&](const Ints& shape) { return whole(test::random_weight(g, shape)); };
  const Tensor x = whole(g.input("x", {F32, {m, 600}})), image = whole(g.input("image", {F32, {2, 5, 6, 6}}));
  const Tensor a = whole(g.input("a", {F32, {k, 20}})), b = whole(g.input("b", {F32, {k, 33}}));
  g.output("deep", matmul(x, weight({600, 70})));
  g.output("odd", matmul(slice(x, 1, 1, 7), transpose(weight({19, 7}), {1, 0})));
  g.output("strided", matmul(slice(x, 1, 0, 4, 3), weight({4, 16})));
  g.output("transposed", matmul(transpose(a, {1, 0}), b));
  g.output("even taps", conv(image, weight({1, 9 * 6, 17}), window(image.shape(), {3, 3}, 2, 1)));
  g.output("odd taps", conv(image, weight({2, 4 * 3, 5}), window(image.shape(), {2, 2}, 1, 1)));
  test::check_shapes(g, {{{"m", 1}, {"k", 1}}, {{"m", 11}, {"k", 6}}, {{"m", 2}, {"k", 9}}}, 0, Precision::BF16);
}

TEST_CASE("bf16 weights round the activations that they meet, unless the precision is f32") {
  Graph g;
  g.output("y", matmul(g.input("x", {F32, {g.symbol({"m"}), 41}}), test::random_weight(g, {41, 70}, BF16)));
  test::check_shapes(g, {{{"m", 1}}, {{"m", 9}}}, 1e-5, Precision::F32);
  test::check_shapes(g, {{{"m", 1}}, {{"m", 9}}}, 2e-2);
  const auto archs = [&](Precision precision) {
    return join(Compilation(g, find_backend("cpu"), precision).portable_archs());
  };
  CHECK(archs(Precision::F32) == "x86-64-v2, x86-64-v3, x86-64-v4, aarch64");
  CHECK(archs(Precision::Model) == archs(Precision::F32) + ", x86-64-v4+bf16, aarch64+bf16");
}

TEST_CASE("every value of every knob is right, at shapes that it was not chosen for") {
  Graph g;
  const Tensor x = g.input("x", {F32, {g.symbol({"m"}), 140}});
  const Tensor y = matmul(x, test::random_weight(g, {140, 70}) * 0.1), head = slice(y, 1, 0, 20);
  g.output("y", y);
  g.output("z", attention({head, head, head}, {.scale = 1}));
  const Compilation compilation(g, test::backend());
  std::map<std::string, std::vector<int>> offered;
  std::vector<std::string> kinds;
  for (const Group& group : compilation.groups()) {
    Knobs knobs;
    test::backend().schedule(compilation.graph(), group, test::targets().front(), knobs);
    offered.merge(knobs.offered);
    kinds.push_back(tuning_key(compilation.graph(), group));
  }
  const std::vector<Arrays> inputs = {test::random_inputs(g, {{"m", 1}}), test::random_inputs(g, {{"m", 35}})};
  const std::vector<std::vector<Array>> expected = {evaluate(g, inputs[0]), evaluate(g, inputs[1])};
  REQUIRE(offered.size() > 8);
  // Each round turns all the knobs at once, and each at its own pace.
  for (size_t round = 0; round < 5; ++round) {
    Knobs::Values values;
    for (const auto& [name, options] : offered) values[name] = options[(round + values.size()) % options.size()];
    Tuning tuning;
    for (const std::string& kind : kinds) tuning[kind] = values;
    const Model model(compilation.build(test::targets().front(), tuning), compilation.weights(), test::device());
    for (size_t i = 0; i < inputs.size(); ++i) {
      Context context(model);
      for (size_t j = 0; const Array& got : context.run(inputs[i])) CHECK(compare(got, expected[i][j++]).error < 1e-5);
    }
  }
}

TEST_SUITE_BEGIN("backend");

TEST_CASE("matmul serves every number of rows, with columns that end mid-panel") {
  Graph g;
  const Tensor x = g.input("x", {F32, {g.symbol({"m"}), 5}});
  for (const int64_t n : {1, 24, 83})
    g.output(std::to_string(n), matmul(x, test::random_weight(g, {5, n})) + test::random_weight(g, {n}));
  std::vector<Bindings> shapes;
  for (const int m : {0, 1, 2, 5, 6, 7, 13, 49}) shapes.push_back({{"m", m}});
  test::check_shapes(g, shapes);
}

TEST_CASE("matmul broadcasts batches of activations, with every extent symbolic") {
  Graph g;
  const Dim m = g.symbol({"m"}), n = g.symbol({"n"}), k = g.symbol({"k"});
  g.output("y", matmul(g.input("a", {F32, {2, 1, m, k}}), g.input("b", {F32, {3, k, n}})));
  g.output("integers", matmul(transpose(g.input("c", {I32, {k, m}}), {1, 0}), g.input("d", {I32, {1, k, 3}})));
  test::check_shapes(
      g, {{{"m", 4}, {"n", 4}, {"k", 0}}, {{"m", 1}, {"n", 17}, {"k", 3}}, {{"m", 8}, {"n", 35}, {"k", 9}}});
}

TEST_CASE("convolution takes strides, dilations, groups and any number of axes") {
  Graph g;
  const Tensor x = g.input("x", {F32, {2, g.symbol({"h", {5, 99}}), 7, 6}});
  const auto add = [&](Tensor image, const Ints& filters, const WindowAttrs& attributes) {
    const Tensor y = conv(image, test::random_weight(g, filters), attributes);
    g.output(std::to_string(y.id), y + g.input(std::to_string(y.id), {F32, y.shape().take_back(1)}));
  };
  add(x, {1, 54, 20}, window(x.shape(), {3, 3}, 1, 1));
  add(x, {1, 6, 16}, window(x.shape(), {1, 1}, 2, 0));
  add(x, {2, 18, 5}, window(x.shape(), {3, 2}, 2, 1, 2));
  const Tensor line = reshape(x, {2, x.shape()[1] * 7, 6}), volume = reshape(x, {1, 2, x.shape()[1], 7, 6});
  add(line, {6, 5, 2}, window(line.shape(), {5}, 3, 2));
  add(volume, {1, 48, 3}, window(volume.shape(), {2, 2, 2}, 1, 0));
  test::check_shapes(g, {{{"h", 5}}, {{"h", 8}}});
}

TEST_CASE("depthwise convolution and pooling skip their padding") {
  Graph g;
  const Tensor x = g.input("x", {F32, {2, 5, g.symbol({"w", {1, 99}}), 19}});
  g.output("3x3", depthwise_conv(x, test::random_weight(g, {9, 19}), window(x.shape(), {3, 3}, 1, 1)) + x);
  g.output("wide", depthwise_conv(x, test::random_weight(g, {18, 19}), window(x.shape(), {2, 9}, 2, 8, 2)));

  g.output("max", pool(x + -5, window(x.shape(), {3, 3}, 2, 1), Max));
  test::check_shapes(g, {{{"w", 1}}, {{"w", 4}}, {{"w", 11}}});
}

TEST_CASE("attention streams any numbers of queries and keys") {
  Graph g;
  const Dim queries = g.symbol({"queries"}), keys = g.symbol({"keys"});
  const Tensor q = g.input("q", {F32, {2, queries, 12}}), k = g.input("k", {F32, {2, keys, 12}}),
               v = g.input("v", {F32, {1, keys, 7}});
  g.output("plain", attention({q, k, v}, {.scale = 3}));
  g.output("biased", attention({q, k, v, g.input("bias", {F32, {queries, keys}})}, {.scale = 0.3}));
  test::check_shapes(g, {{{"queries", 1}, {"keys", 70}},
                         {{"queries", 33}, {"keys", 1}},
                         {{"queries", 16}, {"keys", 32}},
                         {{"queries", 2}, {"keys", 0}}});
}

TEST_CASE("attention is exact where whole tiles or whole rows are masked") {
  Graph g;
  const Tensor q = g.input("q", {F32, {3, 8}}), k = g.input("k", {F32, {100, 8}}), mask = g.input("mask", {F32, {100}});
  g.output("nan rows", attention({q, k, k, mask}, {.scale = 1}));
  g.output("zero rows", attention({q, k, k, mask}, {.scale = 1, .zero_empty_rows = true}));
  std::vector<Arrays> cases;
  for (const double hidden : {-HUGE_VAL, -3.4e38}) {
    for (const auto& [first, end] : {std::pair{0, 0}, {70, 100}, {0, 10}, {40, 41}}) {
      Arrays& inputs = cases.emplace_back(test::random_inputs(g));
      for (int key = 0; key < 100; ++key) inputs["mask"].set(key, {.real = key >= first && key < end ? 0 : hidden});
    }
  }
  test::check_against_evaluator(g, cases);
}

TEST_SUITE_END();

}  // namespace rlxc
