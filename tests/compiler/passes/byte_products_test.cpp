#include "compiler/passes/byte_products.h"

#include <algorithm>

#include "compiler/ops/convolution.h"
#include "compiler/ops/expressions.h"
#include "compiler/ops/linear_quantization.h"
#include "compiler/passes/fusion.h"
#include "compiler/passes/pipeline.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using enum DType;

Tensor extreme_bytes(Graph& g, DType dtype, const Ints& shape) {
  const std::vector<double> values = dtype == I8 ? std::vector<double>{-128, 127, -128, -128, 3, -77, 127}
                                                 : std::vector<double>{255, 255, 0, 0, 9, 131, 254, 1, 60};
  return g.weight(fmt::format("bytes{}", g.size()), {test::array(dtype, shape, values)});
}

WindowAttrs padded_line(const Dim& length) {
  return {.shape = {length}, .starts = {-1}, .steps = {1}, .window = {3}, .dilations = {1}};
}

ptrdiff_t count_byte_products(const Graph& graph) {
  return std::ranges::count_if(use_byte_products(graph).nodes,
                               [](const Node& node) { return node.attributes.has_quads(); });
}

// Its scales are powers of two, so that no order of the arithmetic rounds.
struct QuantizedLayers {
  Graph g;
  Tensor codes = g.input("x", {U8, {1, 9, 16}});

  static Tensor values(Tensor x, double scale, double zero) {
    return Quantized{x, constant(*x.graph, F32, {.real = scale}), like(x, zero)}.values();
  }
  static Tensor requantized(Tensor y, DType dtype) {
    return to_codes(y / like(y, 16), constant(*y.graph, dtype, {.integer = 7}));
  }
  Tensor convolved(Tensor x) {
    const Tensor scales = g.weight("scales", {test::array(F32, {16}, {0.5, 0.125, 0.25})});
    const Tensor weights = Quantized{extreme_bytes(g, I8, {1, 48, 16}), scales, {}}.values();
    return conv(values(x, 1.0 / 64, 100), weights, padded_line(9));
  }
};

TEST_CASE("a scale that varies along the sum keeps a product in floats") {
  for (const Ints& shape : {Ints{8, 1}, Ints{1, 8}}) {
    Graph g;
    const Tensor weights = Quantized{extreme_bytes(g, I8, {8, 8}), test::random_weight(g, shape), {}}.values();
    g.output("y", matmul(cast(g.input("x", {U8, {3, 8}}), F32), swap_last(weights)));
    CHECK(count_byte_products(g) == (shape[1] == 1 ? 1 : 0));
  }
}

TEST_CASE("a sum that could overflow an i32 stays in floats") {
  Graph g;
  g.output("y", matmul(cast(g.input("x", {U8, {1, 70000}}), F32), cast(extreme_bytes(g, I8, {70000, 1}), F32)));
  CHECK(count_byte_products(g) == 0);
}

TEST_CASE("between quantized layers only bytes are stored, and nothing is divided") {
  QuantizedLayers net;
  const Tensor first = net.requantized(net.convolved(net.codes), I8),
               second = net.requantized(net.convolved(first), I8);
  const Tensor sum = net.requantized(net.values(first, 2, 3) + net.values(second, 4, -5), U8);
  const Tensor filters = net.values(extreme_bytes(net.g, I8, {3, 16}), 0.5, 0);
  net.g.output("y", net.requantized(depthwise_conv(net.values(sum, 1, 9), filters, padded_line(9)), U8));
  const Graph prepared = run_passes(net.g, pipeline({}));
  for (const Group& group : fuse(prepared)) {
    if (group.is_init) continue;
    const Node& root = prepared[group.root()];
    CHECK((root.type.dtype == U8 || root.op == OpKind::Pad));
    CHECK(std::ranges::none_of(group.nodes, [&](NodeId id) { return prepared[id].op == OpKind::Div; }));
  }
}

TEST_SUITE_BEGIN("backend");

TEST_CASE("products of bytes less their zero points are exact, also at the extremes") {
  Graph g;
  const Dim rows = g.symbol({"m", {1, 999}});
  const Tensor bytes = g.input("x", {U8, {1, rows, 64}});
  const Tensor x = minus_zero_point(bytes, g.input("zero", {U8, {}}), I32);
  const auto weights = [&](DType dtype, const Ints& shape) {
    return minus_zero_point(extreme_bytes(g, dtype, shape),
                            dtype == U8 ? extreme_bytes(g, U8, {shape.back()}) : Tensor(), I32);
  };
  g.output("deep", matmul(cast(concat(std::vector(20, bytes), 2), I32), weights(I8, {1280, 64})));
  g.output("whole", matmul(x, weights(I8, {64, 40})));
  g.output("ragged", matmul(slice(x, 2, 1, 5), weights(U8, {5, 3})));
  g.output("signed", matmul(cast(cast(bytes, I8), I32), swap_last(x)));
  g.output("colours", conv(slice(x, 2, 0, 3), weights(I8, {1, 9, 17}), padded_line(rows)));
  g.output("groups", conv(slice(x, 2, 0, 14), weights(U8, {2, 21, 4}), padded_line(rows)));
  g.output("depthwise", depthwise_conv(x, weights(U8, {3, 64}), padded_line(rows)));
  CHECK(count_byte_products(g) >= 6);
  std::vector<Arrays> inputs;
  for (const auto& [count, zero] : {std::pair(1, 255.0), {7, 0}, {37, 131}}) {
    inputs.push_back({{"x", test::array(U8, {1, count, 64}, {255, 255, 255, 0, 0, 9, 131, 254, 1, 60, 128})},
                      {"zero", test::array(U8, {}, {zero})}});
  }
  test::check_against_evaluator(g, inputs, 0);
}

TEST_CASE("quantized layers give the codes that their floats round to") {
  QuantizedLayers net;
  const Tensor y = net.convolved(net.codes), codes = net.requantized(maximum(y + 3, like(y, -40)), U8);
  net.g.output("codes", codes);
  net.g.output("signed", net.requantized(y + net.values(net.codes, 4, 90), I8));
  net.g.output("pooled", net.requantized(pool(net.values(codes, 16, 7), padded_line(9), OpKind::Max), U8));
  test::check_against_evaluator(net.g, {{{"x", test::array(U8, {1, 9, 16}, {255, 0, 100, 31, 180, 99, 7})}}}, 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace rlxc
