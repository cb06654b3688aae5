// Ways in which compilers have silently given wrong numbers.

#include <cmath>

#include "compiler/graph/composites.h"
#include "compiler/graph/text_form.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using enum OpKind;
using enum DType;

// As it is, and with the result of every loop as an output too, so that nothing fuses into it.
void check_fused_and_apart(Graph g, const std::vector<Arrays>& inputs) {
  test::check_against_evaluator(g, inputs);
  for (NodeId id = 0; id < g.size(); ++id) {
    if (info(g[id].op).role == Role::Tiled) g.output(fmt::format("%{}", id), {&g, id});
  }
  test::check_against_evaluator(g, inputs);
}

WindowAttrs sliding(int64_t results, int64_t start, int64_t taps) {
  return {.shape = {results}, .starts = {start}, .steps = {1}, .window = {taps}, .dilations = {1}};
}

}  // namespace

TEST_SUITE_BEGIN("backend");

TEST_CASE("a fused value that is an output, or has a second reader, is still there") {
  Graph g;
  const Tensor x = g.input("x", {F32, {3, 8}}), hidden = matmul(x, test::random_weight(g, {8, 8}));
  const Tensor active = maximum(hidden, like(x, 0));
  g.output("hidden", hidden);
  g.output("y", reduce(active, Add, {1}) + active);
  g.output("same", g.add(Mul, {g.add(Cast, {x.id}, DTypeAttrs{F32}).id, like(x, 1).id}, {}));
  test::check_shapes(g);
}

TEST_CASE("only what is shaped like a bias or a scale is taken for one") {
  Graph g;
  const Tensor x = g.input("x", {F32, {1, 4, 4}}), rows = reshape(x, {4, 4});
  const Tensor grouped = conv(x, test::random_weight(g, {2, 6, 2}), sliding(4, -1, 3));
  g.output("grouped", grouped + test::random_weight(g, {1, 4, 4}));
  g.output("column", matmul(rows, test::random_weight(g, {4, 4})) + test::random_weight(g, {4, 1}));
  g.output("wider", matmul(rows, test::random_weight(g, {4, 4})) + test::random_weight(g, {2, 1, 4}));
  g.output("scaled rows", decompose(normalize(LayerNorm, rows, 1e-5)) * test::random_weight(g, {4, 1}));
  g.output("wider norm", decompose(normalize(RmsNorm, rows, 1e-5)) * test::random_weight(g, {2, 1, 4}));
  g.remove_dead_nodes();
  check_fused_and_apart(g, {test::random_inputs(g)});
}

TEST_CASE("zeros padded before a max pool count, unlike its own padding") {
  Graph g;
  const Tensor x = g.input("x", {F32, {1, 3, 1}});
  const Tensor padded = pad(x, like(x, 0), {.shape = {1, 5, 1}, .starts = {0, -1, 0}});
  g.output("y", pool(padded, sliding(4, 0, 2), Max));
  const Model model = test::compile(g);
  CHECK(test::values(Context(model).run({{"x", test::array(F32, {1, 3, 1}, {-1, -2, -3})}})[0]) ==
        std::vector<double>{0, -1, -2, 0});
}

TEST_CASE("a symbol that happens to be 1 does not broadcast") {
  Graph g;
  g.output("y", g.input("a", {F32, {g.symbol({"n"}), 3}}) + g.input("b", {F32, {g.symbol({"m"}), 1}}));
  test::check_shapes(g, {{{"n", 1}, {"m", 1}}, {{"n", 3}, {"m", 3}}});
  const Model model = test::compile(g);
  CHECK_FAILS_WITH(Context(model).run(test::random_inputs(g, {{"n", 1}, {"m", 3}})), "broadcast extents");
}

TEST_CASE("with f32 precision, activations beyond the range of f16 meet f16 weights unharmed") {
  Graph g;
  const Tensor x = g.input("x", {F32, {1, 8, 16}}), keys = g.input("keys", {F16, {8, 16}});
  const auto eighths = [&](const Ints& shape) { return g.weight("w", {test::array(F16, shape, {0.125})}); };
  g.output("product", matmul(x, eighths({16, 8})));
  g.output("conv", conv(x, eighths({1, 32, 8}), sliding(7, 0, 2)));
  g.output("attention", attention({x, keys, keys}, {.scale = 1e-6}));
  const Arrays inputs = {{"x", test::array(F32, {1, 8, 16}, {70'001})}, {"keys", test::random_array(F16, {8, 16})}};
  test::check_against_evaluator(g, {inputs}, 1e-5, Precision::F32);
}

TEST_CASE("fused into attention, a finite mask only adds, and a softmax of nothing stays NaN") {
  Graph g;
  const Tensor q = g.input("q", {F32, {3, 4}}), k = g.input("k", {F32, {4, 2}}), v = g.input("v", {F32, {2, 4}});
  g.output("y", matmul(make(Softmax, {matmul(q, k) + g.input("mask", {F32, {3, 2}})}), v));
  CHECK_HAS(to_text(Compilation(g, test::backend()).graph()), "= attention");
  // Halves, so that adding the mask rounds nothing.
  check_fused_and_apart(g, {{{"q", test::array(F32, {3, 4}, {1, -1, 0.5})},
                             {"k", test::array(F32, {4, 2}, {1, 2, -1})},
                             {"v", test::random_array(F32, {2, 4})},
                             {"mask", test::array(F32, {3, 2}, {-1e4, -1e4, -HUGE_VAL, -HUGE_VAL, -1e4, 0})}}});
}

TEST_CASE("NaN wins from every position, in rows around each vector width") {
  Graph g;
  const Dim n = g.symbol({"n", {1, 99}});
  const Tensor x = g.input("x", {F32, {n, n}}), other = g.input("other", {F32, {n, n}});
  g.output("highest", reduce(x, Max, {1}));
  g.output("lowest", reduce(x, Min, {1}));
  g.output("paired", concat({maximum(x, other), maximum(other, x), minimum(x, other), minimum(other, x),
                             maximum(x, like(x, 0)), minimum(maximum(x, like(x, -0.5)), like(x, 0.5))},
                            0));
  std::vector<Arrays> cases;
  for (const int length : {1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33}) {
    const Array& square = cases.emplace_back(test::random_inputs(g, {{"n", length}})).at("x");
    for (int64_t i = 0; i < length; ++i) square.set(i * (length + 1), {.real = NAN});
  }
  test::check_against_evaluator(g, cases);
}

TEST_CASE("extents that are fixed at 0 give zeros that are written, or nothing") {
  Graph g;
  const Tensor a = g.input("a", {F32, {4, 0}});
  g.output("product", matmul(a, g.input("b", {F32, {0, 4}})));
  g.output("sum", reduce(a, Add, {1}));
  g.output("broadcast", a + g.input("c", {F32, {4, 1}}));
  test::check_shapes(g);
}

TEST_CASE("a row is found beyond 2 GiB, whether its elements number more than 2^31 or only its bytes do") {
  constexpr int64_t kRows = 262'144, kRowBytes = 8960, kRow = 239'674;  // It straddles 2^31.
  const Device& device = test::device();
  if (device.largest_allocation() < kRows * kRowBytes) {
    CHECK_FAILS_WITH(device.allocate_regions({kRows * kRowBytes}, Place::Device), "allocates at most");
    return;
  }
  const Region table = device.allocate_regions({kRows * kRowBytes}, Place::Device)[0];
  const Array row = test::array(F32, {kRowBytes / 4}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  device.write({table.slice(kRow * kRowBytes, kRowBytes)}, {row.data});
  for (const DType dtype : {U8, F32}) {
    Graph g;
    const Ints shape = {kRows, kRowBytes / size_of(dtype)};
    const Tensor rows = g.input("table", {dtype, Shape::of(shape)});
    g.output("row", gather(rows, g.weight("id", {test::array(I32, {1}, {kRow})}), 0));
    const Model model = test::compile(g);
    CHECK((Context(model).run({{"table", {dtype, shape, {}}}}, {}, {table})[0].data.view() == row.data.view()));
  }
}

TEST_CASE("a softmax or a cast of 2^31 elements indexes in 64 bits") {
  Graph g;
  const Tensor x = g.input("x", {F32, {g.symbol({"m"}), 1024}});
  g.output("softmax", make(Softmax, {x}));
  g.output("cast", cast(x, F16));
  const Executable executable =
      Compilation(g, test::backend()).generate(test::targets().front(), Entries::Main, KernelForm::Descriptor);
  REQUIRE(executable.main.size() == 2);
  for (const Executable::Dispatch& dispatch : executable.main) {
    const auto group_type = [&](int64_t rows) {
      const std::string& code = executable.kernels[choose_variant(dispatch, {{"m", rows}}).launches[0].kernel].code;
      const size_t at = code.find("group_id"), start = code.rfind('\n', at);
      return code.substr(start, code.find('\n', at) - start);
    };
    CHECK_HAS(group_type(1 << 21), "i64");
    CHECK_HAS(group_type(1 << 10), test::device().is_host() ? "i64" : "i32");
  }
}

TEST_SUITE_END();

}  // namespace rlxc
