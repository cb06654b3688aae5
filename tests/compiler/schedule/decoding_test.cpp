#include <cmath>

#include "compiler/graph/composites.h"
#include "compiler/graph/quantized.h"
#include "compiler/graph/text_form.h"
#include "tests/guarded_device.h"
#include "tests/support.h"

namespace rlxc {
namespace {

// No byte has its top exponent bits set, so every scale is finite, and below 2^-7.
Tensor random_quantized(Graph& g, std::string_view name, int64_t rows, int64_t columns) {
  const QuantizedFormat& format = *find_quantized_format(name);
  const Array bytes = test::random_array(DType::U8, {rows, columns / format.block_elements * format.block_bytes});
  for (int64_t i = 0; i < bytes.size(); ++i)
    bytes.set(i, {.integer = (i * i / 7 + i * 37) & (i % 2 == 1 ? 0x9f : 0xff)});
  return dequantize(format, g.weight("w", {bytes}), {rows, columns});
}

Tensor cached(Tensor rows, const std::string& name, const Dim& capacity, Tensor position) {
  const Tensor state = rows.graph->state(name, {rows.dtype(), rows.shape().with(-2, capacity)});
  return update(state, rows, position, rows.rank() - 2);
}

}  // namespace

TEST_SUITE_BEGIN("backend");

TEST_CASE("quantized weights are decoded inside matmul and gather") {
  Graph g;
  const Dim rows = g.symbol({"rows", {1, 99}});
  const Tensor x = g.input("x", {DType::F32, {rows, 256}}), weights = random_quantized(g, "q5_k", 21, 256);
  g.output("product", matmul(x, transpose(weights, {1, 0})));
  g.output("rows", gather(weights, g.input("ids", {DType::I64, {rows}}), 0));
  test::check_shapes(g, {{{"rows", 1}}, {{"rows", 6}}}, 1e-4, Precision::F32);
}

TEST_CASE("a lone query attends in parts, and reads no key beyond the live ones") {
  Graph g;
  const Dim queries = g.symbol({"queries", {1, 9}});
  const Tensor q = g.input("q", {DType::F32, {2, 3, queries, 12}}), k = g.input("k", {DType::F16, {2, 1, 300, 12}});
  const Tensor v = g.input("v", {DType::F16, {2, 1, 300, 20}}), mask = g.input("mask", {DType::F32, {300}});
  g.output("y", attention({q, k, v, mask, g.input("live", {DType::I64, {}})}, {.scale = 2}));

  std::vector<Arrays> cases;
  for (const auto& [count, first, live] : {std::tuple{1, 0, 1}, {1, 0, 128}, {1, 140, 259}, {1, 0, 400}, {3, 2, 37}}) {
    Arrays& inputs = cases.emplace_back(test::random_inputs(g, {{"queries", count}}));
    inputs["live"].set(0, {.integer = live});
    for (int key = 0; key < first; ++key) inputs["mask"].set(key, {.real = -HUGE_VAL});
    for (const Array& rows : {inputs["k"], inputs["v"]}) {
      for (int64_t i = 0; i < rows.size(); ++i) {
        if (i / rows.shape[3] % 300 >= live) rows.set(i, {.real = NAN});
      }
    }
  }
  test::check_against_evaluator(g, cases);
}

TEST_CASE("state lasts between runs, and a setting moves where it is written") {
  Graph g;
  const Tensor position = g.setting("position");
  g.output("all", cached(g.input("x", {DType::F32, {2, 2, 1}}), "rows", g.symbol({"capacity", {2, 9}}), position));
  const test::GuardedDevice device(test::device());
  const Model model = test::compile(parse_graph(to_text(g)), test::targets().front(), device);

  Context context(model);
  context.set("capacity", 5);
  std::vector<double> all;
  for (const int at : {-3, 2, 7}) {
    context.set("position", at);
    all = test::values(context.run({{"x", test::array(DType::F32, {2, 2, 1}, {1.0 * at, 10, 20, 30})}})[0]);
  }
  CHECK(all == std::vector<double>{-3, 10, 2, 7, 10, 20, 30, 20, 20, 30});
  CHECK(device.are_guards_intact());
  CHECK_FAILS_WITH(context.set("capacity", 10), "no setting 'capacity' that can be 10");
}

TEST_SUITE_END();

TEST_CASE("byte products are exact for the rounded activations, in every format") {
  for (const QuantizedFormat& format : quantized_formats()) {
    INFO(format.name);
    Graph g;
    const Tensor x = g.input("x", {DType::F32, {g.symbol({"rows", {1, 99}}), 256}});
    const Tensor weights = transpose(decompose(random_quantized(g, format.name, 21, 256)), {1, 0});
    g.output("y", matmul(make(OpKind::Quantize, {x}), weights));
    test::check_shapes(g, {{{"rows", 1}}, {{"rows", 7}}}, 1e-4);
  }
}

TEST_CASE("only an update reads a state, and only one") {
  Graph g;
  const Tensor x = g.input("x", {DType::F32, {1, 1}}), first = cached(x, "rows", 4, extent(g, 0));
  CHECK_FAILS_WITH(first.input(0) + x, "cannot be a state");
  g.output("y", first + update(first.input(0), x, extent(g, 1)));
  CHECK_FAILS_WITH(verify(g), "more than one update of 'rows'");
}

TEST_CASE("attention takes a number of keys without a mask") {
  Graph g;
  const Tensor q = g.input("q", {DType::F32, {2, g.symbol({"n"}), 8}}), kv = g.input("kv", {DType::F32, {2, 70, 8}});
  g.output("y", attention({.q = q, .k = kv, .v = kv, .kv_length = extent(g, 9)}, {.scale = 0.5}));
  test::check_shapes(g, {{{"n", 1}}, {{"n", 5}}});
}

}  // namespace rlxc
