#include <cmath>

#include "compiler/graph/composites.h"
#include "compiler/graph/evaluate.h"
#include "compiler/graph/indexing.h"
#include "compiler/graph/quantized.h"
#include "compiler/graph/text_form.h"
#include "runtime/base/difference.h"
#include "tests/guarded_device.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using test::random_quantized;

// Sixteen bytes of each plane's column lie together.
PlaneLayout deep_planes() {
  return {[](DType dtype, int64_t) { return Panels{8, 16 / size_of(dtype)}; }, true};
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

TEST_CASE("panels of any depth hold the matrix, and zeros past its ends") {
  Graph g;
  const Tensor x = g.input("x", {DType::F32, {2, g.symbol({"k", {1, 9}}), 3}}), packed = pack(x, {2, 4});
  g.output("stored", packed);
  g.output("read", -packed);
  g.output("product", matmul(g.input("a", {DType::F32, {5, 7}}), pack(test::random_weight(g, {7, 19}), {8, 4})));
  const Model model = test::compile(parse_graph(to_text(g)));
  Context context(model);
  const Arrays inputs = test::random_inputs(g, {{"k", 5}});
  const std::span<const Array> got = context.run(inputs);
  std::vector<double> expected(size_t{2} * 2 * 2 * 2 * 4);
  for (int i = 0; i < 2 * 5 * 3; ++i) {
    const int batch = i / 15, k = i / 3 % 5, n = i % 3;
    expected[(((batch * 2 + n / 2) * 2 + k / 4) * 2 + n % 2) * 4 + k % 4] = inputs.at("x").get(i).real;
  }
  CHECK(test::values(got[0]) == expected);
  for (const size_t i : {1, 2}) CHECK(compare(got[i], evaluate(g, inputs)[i]).error <= 1e-5);
}

TEST_CASE("a back end's own layout of the planes gives the same weights") {
  for (const std::string_view name : {"q4_0", "q8_0", "q6_k"}) {
    INFO(name);
    Graph g;
    const Tensor usual = random_quantized(g, name, 11, name == "q6_k" ? 256 : 96),
                 own = as_unpack(usual, deep_planes());
    CHECK(own.input(0).attrs<UnpackAttrs>().low_bits == (name == "q8_0" ? 8 : 4));
    g.output("own", own);
    g.output("usual", usual);
    const std::vector<Array> both = evaluate(parse_graph(to_text(g)), {});
    CHECK(test::values(both[0]) == test::values(both[1]));

    g.outputs.pop_back();
    const Tensor x = g.input("x", {DType::F32, {g.symbol({"rows", {1, 99}}), own.shape()[1]}});
    g.output("product", matmul(x, transpose(own, {1, 0})));
    test::check_shapes(g, {{{"rows", 1}}, {{"rows", 6}}}, 1e-4, Precision::F32);
  }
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

TEST_CASE("byte products take codes that are whole bytes") {
  Graph g;
  const Tensor x = g.input("x", {DType::F32, {3, 64}}),
               weights = as_unpack(random_quantized(g, "q8_0", 21, 64), deep_planes());
  g.output("y", matmul(make(OpKind::Quantize, {x}), transpose(weights, {1, 0})));
  test::check_shapes(g, {{}}, 1e-4);
}

TEST_CASE("a layout is chosen from each plane's type and the weights that an element spans") {
  Graph g;
  std::string asked;
  const auto record = [&](DType dtype, int64_t span) {
    asked += fmt::format("{}/{} ", dtype, span);
    return Panels{4, 2};
  };
  const Tensor low = as_unpack(random_quantized(g, "q6_k", 5, 256), {record}).input(0).input(0);
  CHECK(asked == "i32/8 i32/16 f16/256 i8/16 ");
  CHECK(storage_type(low.node()).shape == Shape{2, 16, 4, 2});
  CHECK(version1_operation_text(OpKind::Pack, {}, low.attributes()) == "pack extent=4 depth=2");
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
