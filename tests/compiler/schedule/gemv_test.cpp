#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/graph/composites.h"
#include "compiler/graph/evaluate.h"
#include "compiler/graph/quantized.h"
#include "runtime/base/difference.h"
#include "tests/support.h"

namespace rlxc {
namespace {

// Where computed values are quantized, one on a boundary may round either way, and move results near 1 by this much.
constexpr double kCodesMayDiffer = 0.02;
constexpr int64_t kTiledRows = 270;  // More than any product streams, where there is a matrix unit.

// [k, n], in a quantized format or a float type.
Tensor random_matrix(Graph& g, std::string_view type, int64_t k, int64_t n) {
  if (find_quantized_format(type)) return transpose(test::random_quantized(g, type, n, k), {1, 0});
  return test::random_weight(g, {k, n}, parse_dtype(type));
}

// The sample and, if they are asked for, all quantized formats.
std::vector<std::string_view> with_every_format(std::vector<std::string_view> sample) {
  if (test::setting("RLXC_TEST_EVERY_FORMAT").empty()) return sample;
  for (const QuantizedFormat& format : quantized_formats()) {
    if (std::ranges::count(sample, format.name) == 0) sample.push_back(format.name);
  }
  return sample;
}

std::vector<Bindings> with_rows(const Ints& counts) {
  std::vector<Bindings> shapes;
  for (const int64_t count : counts) shapes.push_back({{"rows", count}});
  return shapes;
}

Tensor normed(Tensor h) {
  return normalize(OpKind::RmsNorm, h, 1e-5) * test::random_weight(*h.graph, {h.shape()[-1].offset()});
}

// Half of a layer: from attention's result to the next layer's queries, keys and values.
Graph from_attention(std::string_view type, std::string_view value_type, int64_t head_size, int64_t most_rows,
                     int64_t fewest_rows = 1) {
  constexpr int64_t kHidden = 64, kIntermediate = 96;
  Graph g;
  const Dim rows = g.symbol({"rows", {fewest_rows, most_rows}});
  // The factors keep the results near 1.
  const auto linear = [&](Tensor x, int64_t n, std::string_view own) {
    return matmul(x, random_matrix(g, own, x.shape()[-1].offset(), n)) * (own == "q4_0"   ? 12
                                                                          : own == "q8_0" ? 0.7
                                                                                          : 0.2);
  };
  Tensor h = g.input("h", {DType::F32, {2, rows, kHidden}});
  h = h + linear(g.input("mixed", {DType::F32, {2, rows, 32}}), kHidden, type);
  const Tensor x = normed(h), gate = make(OpKind::Silu, {linear(x, kIntermediate, type)});
  h = h + linear(gate * linear(x, kIntermediate, type), kHidden, value_type);

  const Tensor y = normed(h), cos = g.input("cos", {DType::F32, {rows, head_size}}),
               sin = g.input("sin", {DType::F32, {rows, head_size}}), position = extent(g, 1);
  const auto heads = [&](int64_t count, std::string_view own) {
    const Tensor flat = linear(y, count * head_size, own) + test::random_weight(g, {count * head_size});
    return move_axis(reshape(flat, {2, rows, count, head_size}), 2, 1);
  };
  const Tensor q = heads(3, type), k = heads(1, type), v = heads(1, value_type);
  const auto cached = [&](const std::string& name, Tensor values) {
    return update(g.state(name, {DType::F32, {2, 1, rows + 2, head_size}}), values, position, 2);
  };
  g.output("q", make(OpKind::Rope, {q, cos, sin}));
  const Tensor keys = cached("keys", make(OpKind::Rope, {k, cos, sin})), values = cached("values", v);
  g.output("written", slice(keys + values * 2, 2, 1, rows));  // The other rows hold anything.
  g.output("h", h);
  return g;
}

// Activations whose codes lie well away from the boundaries of rounding, where f32 and the evaluator might part ways.
Tensor clear_input(Graph& g, const Shape& shape) {
  const Tensor x = g.input("x", {DType::F32, shape}) * 256, limit = like(x, 127);
  return minimum(maximum(make(OpKind::Round, {x}) + make(OpKind::Sin, {x}) * 0.4, -limit), limit) * 0x1p-7;
}

// With the activations quantized where the back end will quantize them, so that the evaluator does the same.
Graph prepared(const Graph& graph) { return run_passes(graph, test::backend().preparation(Precision::Model)); }

// lavapipe takes seconds to compile each tiled kernel, so it gets only that many of the cases.
std::vector<std::string_view> for_matrix_units(std::vector<std::string_view> cases, size_t on_lavapipe = 0) {
  const Target& target = test::targets().front();
  if (target.matrices.empty()) MESSAGE("skipped: ", target.arch, " has no matrix unit");
  if (target.has_fragments && test::setting("RLXC_TEST_EVERY_FORMAT").empty()) cases.resize(on_lavapipe);
  return target.matrices.empty() ? std::vector<std::string_view>() : cases;
}

double distance(const Array& a, const Array& b) {
  const std::vector<double> x = test::values(a), y = test::values(b);
  const auto square = [](double p, double q) { return (p - q) * (p - q); };
  return std::sqrt(std::transform_reduce(x.begin(), x.end(), y.begin(), 0.0, std::plus<>(), square));
}

// Rounding to f16 changes many of the next product's codes, but must add little to the error that quantizing has
// anyway.
void check_as_accurate(const Graph& g, int64_t rows) {
  const Arrays inputs = test::random_inputs(g, {{"rows", rows}});
  const std::vector<Array> exact = evaluate(g, inputs), rounded = evaluate(prepared(g), inputs);
  const Model model = test::compile(g);
  Context context(model);
  for (size_t i = 0; const Array& got : context.run(inputs)) {
    CHECK(distance(got, exact[i]) < 1.05 * distance(rounded[i], exact[i]));
    ++i;
  }
}

// Makes `y` its graph's output, scaled so that the tolerance is a share of the largest element.
void check_near_one(Tensor y, double tolerance, const Bindings& bindings = {}) {
  Graph& g = *y.graph;
  g.output("y", y);
  const Arrays inputs = test::random_inputs(g, bindings);
  const auto [least, most] = std::ranges::minmax(test::values(evaluate(g, inputs)[0]));
  g.outputs[0].node = (y * (1 / std::max(-least, most))).id;
  test::check_against_evaluator(prepared(g), {inputs}, tolerance);
}

}  // namespace

TEST_SUITE_BEGIN("backend");

TEST_CASE("byte products are exact for the rounded activations, whatever the planes") {
  for (const std::string_view name :
       with_every_format({"q4_0", "q4_1", "q8_0", "q2_k", "q5_k", "q6_k", "iq2_xs", "iq4_xs", "int8_128"})) {
    INFO(name);
    const QuantizedFormat& format = *find_quantized_format(name);
    Graph g;
    const int64_t k = format.block_elements * (format.block_elements == 32 ? 5 : 3);
    const Tensor x = clear_input(g, {g.symbol({"rows", {1, 16}}), k});
    g.output("y", matmul(x, random_matrix(g, format.name, k, 21)));
    test::check_shapes(prepared(g), with_rows({1, 3, 13}), 1e-4);
  }
}

TEST_CASE("tiled products are right to the rounding of f16, whatever the planes") {
  const auto formats = with_every_format({"q5_k", "q4_0", "q3_k", "iq3_xxs", "mxfp4", "fp8_128"});
  for (const std::string_view format : for_matrix_units(formats, 1)) {
    INFO(format);
    Graph g;
    const int64_t k = find_quantized_format(format)->block_elements == 32 ? 352 : 256;
    check_near_one(matmul(clear_input(g, {kTiledRows, k}), random_matrix(g, format, k, 13)), 0x1p-10);
  }
}

TEST_CASE("tiled products keep the range of each row, and of each column of quantized weights") {
  const auto powers = [](Graph& g, const Shape& shape, int sign) {
    const Tensor exponents = cast(iota(g, shape, 0), DType::I32) & constant(g, DType::I32, {.integer = 127});
    return bitcast(((exponents + -64) * sign + 127) << 23, DType::F32);
  };
  for (const std::string_view type : for_matrix_units({"f16", "q8_0", "bf16"}, 1)) {
    INFO(type);
    Graph g;
    const Shape shape = {kTiledRows, 64};
    Tensor weights = random_matrix(g, type, 64, 8);
    if (type == "q8_0") {  // Scales of 32768 and of the least f16, in turn.
      const Array bytes = g.weights.begin()->second.array;
      for (int64_t block = 0; block < 16; ++block) {
        bytes.set(34 * block, {.integer = block / 2 % 2});
        bytes.set(34 * block + 1, {.integer = block / 2 % 2 ? 0 : 0x78});
      }
    }
    // Whole numbers below 128 are exact in every type on the way.
    const Tensor x = make(OpKind::Round, {clear_input(g, shape) * 128}) * powers(g, shape, 1);
    const Tensor y = matmul(x, weights) * powers(g, shape, -1);
    const Tensor is_large = (iota(g, y.shape(), 1) & extent(g, 1)) < extent(g, 1);
    check_near_one(type == "q8_0" ? y * select(is_large, like(y, 0x1p-39), like(y, 1)) : y, 0x1p-10);
  }
}

TEST_CASE("an activation that is not finite reaches its own row of a tiled product, and no other") {
  for (const std::string_view type : for_matrix_units({"q4_0", "f16"})) {
    Graph g;
    g.output("y", matmul(g.input("x", {DType::F32, {kTiledRows, 64}}), random_matrix(g, type, 64, 8)));
    const Arrays inputs = test::random_inputs(g);
    inputs.at("x").set(5, {.real = NAN});
    inputs.at("x").set(190, {.real = HUGE_VAL});
    const Model model = test::compile(g);
    const std::vector<double> y = test::values(Context(model).run(inputs)[0]);
    const auto is_finite = [](double x) { return std::isfinite(x); };
    CHECK(std::ranges::count_if(y, is_finite) == (kTiledRows - 2) * 8);
    CHECK(std::all_of(y.begin() + 8, y.begin() + 16, is_finite));
  }
}

TEST_CASE("tiled products take norms, gates, rope and cache writes") {
  constexpr int64_t kRows = kTiledRows / 2;  // In each of two sequences.
  const auto layer = [](std::string_view type, std::string_view value_type, int64_t head_size) {
    return from_attention(type, value_type, head_size, kRows, kRows);
  };
  for (const std::string_view type : for_matrix_units({"f16", "q4_0", "f32"})) {
    INFO(type);
    if (type == "f16") test::check_shapes(layer(type, type, 48), with_rows({kRows}), 5e-3);
    if (type == "q4_0") check_as_accurate(layer(type, "q8_0", 64), kRows);
    if (type == "f32") test::check_shapes(layer(type, type, 32), with_rows({kRows}), 5e-2, Precision::BF16);
  }
}

TEST_CASE("a tiled product takes its rows in rounds") {
  for (const std::string_view type : for_matrix_units({"q8_0"})) {
    Graph g;
    const Tensor x = clear_input(g, {g.symbol({"rows", {kTiledRows, 9999}}), 32});
    check_near_one(matmul(x, random_matrix(g, type, 32, 2)), 0x1p-10, {{"rows", 2100}});
  }
}

TEST_CASE("each row meets its own expert") {
  for (const std::string_view type : with_every_format({"bf16", "q6_k"})) {
    INFO(type);
    Graph g;
    const Dim rows = g.symbol({"rows", {1, 3}});
    // The choices lie in [-8, 8), so some are clamped.
    const Tensor x = clear_input(g, {rows, 256}), choices = g.input("choices", {DType::I64, {2, rows}});
    g.output("y", matmul_by_experts(x, random_matrix(g, type, 256, 7 * kPanelWidth), choices, 7));
    test::check_shapes(prepared(g), with_rows({1, 3}), 1e-4, Precision::F32);
  }
}

TEST_CASE("a gated block of experts takes any number of rows, however they are shared out") {
  constexpr int64_t kExperts = 6;
  const auto block = [](std::string_view type, int64_t most_rows) {
    Graph g;
    const Dim rows = g.symbol({"rows", {0, most_rows}});
    const Tensor choices = transpose(g.input("choices", {DType::I64, {rows, 2}}), {1, 0});
    const auto linear = [&](Tensor x, int64_t n) {
      const Tensor weights = random_matrix(g, type, x.shape()[-1].offset(), kExperts * n);
      return matmul_by_experts(x, weights, choices, kExperts) * (type == "f32" ? 0.2 : 0.7);
    };
    const Tensor x = normed(g.input("x", {DType::F32, {rows, 32}})), gate = make(OpKind::Silu, {linear(x, 32)});
    const Tensor up = linear(x, 32) + gather(test::random_weight(g, {kExperts, 32}), choices & like(choices, 3), 0);
    g.output("y", reduce(linear(gate * up, 48), OpKind::Add, {0}));
    return g;
  };
  // Over half of the rows choose the first expert, which then has several blocks.
  test::check_shapes(block("f32", 999), with_rows({0, 1, 5, 19, 200}), 1e-5);
  // With so few rows there is no tiled variant, whose rounding would change the second product's codes.
  test::check_shapes(prepared(block("q8_0", 90)), with_rows({0, 1, 5, 19, 90}), kCodesMayDiffer);
  check_as_accurate(block("q8_0", 999), 200);
}

TEST_CASE("a sum over experts, and their weights, cost a GPU one launch") {
  for (const std::string_view type : {"f32", "q8_0"}) {
    INFO(type);
    Graph g;
    const Dim rows = g.symbol({"rows", {1, 7}});
    Tensor h = matmul(g.input("x", {DType::F32, {rows, 32}}), random_matrix(g, type, 32, 64)) * 0.3;
    const Tensor x = normed(h), router = matmul(x, test::random_weight(g, {64, 16}));
    const Tensor choices = g.input("choices", {DType::I64, {2, rows}});
    const Tensor up = matmul_by_experts(x, random_matrix(g, type, 64, 4 * 32), choices, 4) * 0.2;
    const Tensor weights = reduce(g.input("weights", {DType::F32, {2, rows, 4}}), OpKind::Add, {2}) * 0.1;
    const Tensor y = matmul_by_experts(up, random_matrix(g, type, 32, 4 * 64), choices, 4) * weights;
    h = h + reshape(slice(y, 0, 0, 1), h.shape()) + reshape(slice(y, 0, 1, 1), h.shape());
    g.output("router", router);
    g.output("next", matmul(normed(h), random_matrix(g, type, 64, 8)) * 0.2);
    test::check_shapes(prepared(g), with_rows({1, 7}), type == "f32" ? 1e-5 : kCodesMayDiffer);
    if (test::targets().front().is_simt()) {
      CHECK(test::chosen_kernels(g, {{"rows", 1}}).ends_with("gemv reduce gemv gemv gemv blocks gemv"));
    }
  }
}

TEST_CASE("byte products take any number of rows, and refill their rings") {
  Graph g;
  const Tensor x = clear_input(g, {g.symbol({"rows", {0, 99}}), 8352});
  g.output("long", matmul(slice(x, 0, 0, min(x.shape()[0], 2)), random_matrix(g, "q4_0", 8352, 5)));
  g.output("tall", matmul(slice(x, 1, 32, 192), random_matrix(g, "q8_0", 192, 36)));
  test::check_shapes(prepared(g), with_rows({0, 1, 13, 37}), 1e-4);
}

TEST_CASE("an activation that is not finite reaches its own row of a byte product, and no other") {
  for (const std::string_view format : {"q4_0", "q4_1"}) {
    Graph g;
    g.output("y", matmul(g.input("x", {DType::F32, {3, 64}}), random_matrix(g, format, 64, 8)));
    const Arrays inputs = test::random_inputs(g);
    inputs.at("x").set(5, {.real = NAN});
    inputs.at("x").set(190, {.real = HUGE_VAL});
    const Model model = test::compile(g);
    for (int i = 0; const double y : test::values(Context(model).run(inputs)[0]))
      CHECK(std::isfinite(y) == (i++ / 8 == 1));
  }
}

TEST_CASE("activations far past 65504 meet weights of every float type") {
  for (const std::string_view type : {"f32", "f16", "bf16"}) {
    INFO(type);
    Graph g;
    // These are exact in bf16, so rounding them changes nothing.
    const Tensor x = cast(g.input("x", {DType::BF16, {g.symbol({"rows", {1, 99}}), 200}}), DType::F32) * 0x1p40;
    g.output("y", matmul(x, random_matrix(g, type, 200, 37)) * 0x1p-40);
    test::check_shapes(g, with_rows({1, 3, 13, 27, 40}));
  }
}

TEST_CASE("16-bit activations stream, unless their rows are not aligned") {
  Graph g;
  const Tensor x = g.input("x", {DType::F16, {g.symbol({"rows", {1, 8}}), 88}}), w = random_matrix(g, "f16", 72, 50);
  g.output("aligned", matmul(slice(x, 1, 8, 72), w));
  g.output("unaligned", matmul(slice(x, 1, 3, 72), w));
  test::check_shapes(g, with_rows({1, 5}), 1e-3);
}

TEST_CASE("norms, gates, rope and cache writes are fused with products of floats") {
  test::check_shapes(from_attention("f32", "f32", 48, 20), with_rows({1, 3, 17}));
}

TEST_CASE("norms, gates, rope and cache writes are fused with quantized products of mixed formats") {
  const Graph g = from_attention("q4_0", "q8_0", 32, 5), rounded = prepared(g);
  test::check_shapes(rounded, with_rows({1, 5}), kCodesMayDiffer);
  const Arrays inputs = test::random_inputs(g, {{"rows", 2}});
  const std::vector<Array> exact = evaluate(g, inputs), near = evaluate(rounded, inputs);
  for (size_t i = 0; i < exact.size(); ++i) CHECK(compare(near[i], exact[i]).error < 2 * kCodesMayDiffer);
}

TEST_CASE("attention quantizes its result for the product that follows") {
  Graph g;
  const Dim rows = g.symbol({"rows", {1, 9}});
  const Tensor q = g.input("q", {DType::F32, {1, 3, rows, 32}}), kv = g.input("kv", {DType::F32, {1, 1, 150, 32}});
  const Tensor mixed = reshape(move_axis(attention({.q = q, .k = kv, .v = kv}, {.scale = 1}), 1, 2), {rows, 96});
  g.output("y", matmul(mixed, random_matrix(g, "q4_0", 96, 8)) * 25);
  test::check_shapes(prepared(g), with_rows({1, 9}), kCodesMayDiffer);
}

TEST_SUITE_END();

// The elementwise kernel at the end only reads the caches.
TEST_CASE("on a GPU, the products of a layer take four launches") {
  const Graph floats = from_attention("bf16", "f16", 32, 99), bytes = from_attention("q4_0", "q8_0", 32, 99);
  CHECK(test::chosen_kernels(floats, {{"rows", 2}}) == "gemv16x32 gemv16x32 gemv16x32 gemv16x32 elementwise");
  CHECK(test::chosen_kernels(bytes, {{"rows", 99}}) == "quantize gemv16x32 gemv16x32 gemv16x32 gemv16x32 elementwise");
}

TEST_CASE("with a matrix unit, many rows take two launches for each of a layer's joined products") {
  const std::string products =
      "narrow_rows+matmul128x128 narrow_rows+matmul128x128 narrow_rows+matmul128x128 narrow_rows+matmul128x128 "
      "elementwise";
  const auto kernels = [](std::string_view type) {
    return test::chosen_kernels(from_attention(type, type, 32, kTiledRows, kTiledRows), {{"rows", kTiledRows}},
                                "subgroup32-mma16x16x16");
  };
  CHECK(kernels("f16") == products);
  CHECK(kernels("q4_0") == "quantize " + products);
}

}  // namespace rlxc
