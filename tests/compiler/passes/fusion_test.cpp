#include "compiler/ops/convolution.h"
#include "compiler/ops/expressions.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using enum OpKind;

struct Layer {
  Graph g;
  Dim rows = g.symbol({"rows"});
  Tensor x = g.input("x", {DType::F32, {rows, 32}});

  Tensor linear(Tensor input) { return matmul(input, test::random_weight(g, {32, 32})) + test::random_weight(g, {32}); }
  void check(const std::string& kernels) {
    CHECK(test::kernels_of(g) == kernels);
    test::check_shapes(g, {{{"rows", 7}}}, 1e-4);
  }
};

}  // namespace

TEST_CASE_FIXTURE(Layer, "bias, activation and residual go into a matmul's stores") {
  g.output("y", linear(make(Gelu, {linear(x)})) + x);
  check("matmul matmul");
}

TEST_CASE_FIXTURE(Layer, "an intermediate that is also an output, or has another user, exists") {
  const Tensor hidden = linear(x), active = exp(hidden);
  g.output("hidden", hidden);
  g.output("y", linear(active) + active);
  g.output("same", cast(x, DType::F32) * 1);
  check("matmul elementwise matmul");
}

TEST_CASE_FIXTURE(Layer, "pixels that become tokens are not transposed there and back") {
  const Tensor planes = reshape(channels_first(g.input("image", {DType::F32, {rows, 3, 5, 32}})), {rows, 32, 15});
  const Tensor tokens = concat({reshape(x, {rows, 1, 32}), swap_last(planes)}, 1);
  g.output("y", linear(tokens) + tokens);
  check("elementwise matmul");
}

TEST_CASE_FIXTURE(Layer, "a scatter writes its result in the shape that a reshape gives it") {
  const Tensor places = broadcast(iota(g, {1, 3, 1}, 1) * Dim(5), {1, 3, 4});
  g.output("y",
           reshape(scatter(reshape(x, {1, rows * 8, 4}), places, g.input("new", {DType::F32, {1, 3, 4}})), {rows, 32}));
  check("scatter");
}

TEST_CASE_FIXTURE(Layer, "an addend that widens a matmul's result is not its bias") {
  g.output("column", linear(x) + g.input("c", {DType::F32, {rows, 1}}));
  g.output("wider", linear(x) + g.input("d", {DType::F32, {2, 1, 32}}));
  check("matmul matmul elementwise");
}

TEST_CASE_FIXTURE(Layer, "a value read at two different indices is stored") {
  const Tensor square = linear(g.input("s", {DType::F32, {32, 32}}));
  g.output("y", square + transpose(square, {1, 0}));
  check("matmul elementwise");
}

TEST_CASE_FIXTURE(Layer, "what derives from weights alone runs in init") {
  g.output("y", x * (test::random_weight(g, {32}) / sqrt(exp(test::random_weight(g, {32})))));
  check("elementwise");
  CHECK(test::compile(g).executable().init.size() == 1);
}

TEST_CASE_FIXTURE(Layer, "init can run any kind of kernel") {
  const Tensor table = normalize(LayerNorm, linear(test::random_weight(g, {7, 32})), 1e-5);
  g.output("y", x + mean(attention({table, table, table}, {.scale = 0.1}), {0}));
  check("elementwise");
}

TEST_CASE_FIXTURE(Layer, "thirty layers have the kernels and the arena of three") {
  const auto build = [&](int layers) {
    Tensor y = x;
    while (layers-- > 0) y = make(LayerNorm, {linear(y)});
    g.outputs = {{"y", y.id}};
    return test::compile(g).executable();
  };
  const Executable few = build(3), many = build(30);
  CHECK(many.main.size() == 60);
  CHECK(many.kernels.size() == few.kernels.size());
  CHECK(arena_bytes(many, {{"rows", 100}}) == 3 * 100 * 32 * 4);  // Two take turns, and the output has its own.
}

TEST_CASE("a long chain neither recurses deeply nor grows exponentially") {
  Graph g;
  Tensor y = g.input("x", {DType::F32, {5}});
  for (int i = 0; i < 1000; ++i) y = (y + y) * 0.5;
  g.output("y", y);
  test::check_shapes(g);
}

TEST_CASE("transposes around channels-last layers cancel") {
  Graph g;
  Tensor y = g.input("x", {DType::F32, {1, 3, 6, 6}});
  const WindowAttrs window{.shape = {6, 6}, .starts = {0, 0}, .steps = {1, 1}, .window = {1, 1}, .dilations = {1, 1}};
  for (const int64_t channels : {3, 32}) {
    y = move_axis(conv(move_axis(y, 1, 3), test::random_weight(g, {1, channels, 16}), window), 3, 1);
    y = concat({y, maximum(y * test::random_weight(g, {16, 1, 1}), like(y, 0))}, 1);
  }
  g.output("y", mean(y, {2, 3}));
  CHECK(test::kernels_of(g) == "conv elementwise conv reduce");
  test::check_shapes(g);
}

}  // namespace rlxc
