// Every way in which vectors may follow a layout, on extents that end within a vector, a tile or a strip.

#include "compiler/ops/convolution.h"
#include "compiler/ops/expressions.h"
#include "tests/support.h"

namespace rlxc {

using enum OpKind;
using enum DType;

namespace {

// A square window, with as much padding as leaves the image its size at a step of 1.
WindowAttrs square_window(Tensor planes, int64_t side, int64_t step, int64_t dilation = 1) {
  const Shape sides = {ceil_div(planes.shape()[2], step), ceil_div(planes.shape()[3], step)};
  return {sides, Shape::filled(2, -(side / 2) * dilation), {step, step}, {side, side}, {dilation, dilation}};
}

}  // namespace

TEST_CASE("on a CPU, images that lie in planes are not transposed for windows, softmax or a small convolution") {
  if (test::targets().front().is_simt()) return;
  const auto kernels = [](const std::function<Tensor(Tensor)>& make_result) {
    Graph g;
    g.output("y", make_result(g.input("x", {F32, {2, 8, 30, 40}})));
    return test::kernels_of(g);
  };
  CHECK(kernels([](Tensor x) { return channels_first(pool(channels_last(x), square_window(x, 3, 2), Max)); }) ==
        "pool_planar");
  CHECK(kernels([](Tensor x) {
          return channels_first(convolve(x, test::random_weight(*x.graph, {32, 8, 3, 3}), 1, square_window(x, 3, 1)) +
                                1);
        }) == "depthwise_conv_planar");
  CHECK(kernels([](Tensor x) { return apply_along(Softmax, x, {1}); }).find("transpose") == std::string::npos);
  CHECK(kernels([](Tensor x) { return reshape(broadcast(insert_axis(x, 3), {2, 8, 30, 3, 40}), {2, 8, 30, 120}); }) ==
        "elementwise");
}

TEST_SUITE_BEGIN("backend");

TEST_CASE("elements of every size are transposed") {
  Graph g;
  const Dim m = g.symbol({"m"}), n = g.symbol({"n"});
  for (const DType dtype : {U8, F16, F32, I64}) {
    g.output(to_string(dtype), transpose(g.input(to_string(dtype), {dtype, {2, m, n}}), {0, 2, 1}));
  }
  const Tensor x = g.input("x", {F32, {m, n}});
  g.output("flags", swap_last(x < 0));
  g.output("product", matmul(g.input("rows", {F32, {200, n}}), swap_last(x)));
  test::check_shapes(g, {{{"m", 0}, {"n", 3}}, {{"m", 1}, {"n", 1}}, {{"m", 67}, {"n", 83}}});
}

TEST_CASE("short rows are split, merged and reduced") {
  Graph g;
  const Dim n = g.symbol({"n"});
  const Tensor x = g.input("x", {F32, {n, 3}}), column = g.input("column", {F32, {n, 1}});
  const Tensor bytes = g.input("bytes", {U8, {n, 5}});
  g.output("planes", swap_last(bytes));
  g.output("reversed", reversed(reversed(bytes, 1), 0));
  g.output("joined", concat({column, x * column, column}, 1));
  g.output("padded", pad_axis(x, 1, -1, 6, 7));
  g.output("sums", reduce(x, Add, {1}));
  g.output("softmax", make(Softmax, {x}));
  g.output("small matrices", transpose(g.input("matrices", {F32, {n, 2, 4}}), {0, 2, 1}));
  test::check_shapes(g, {{{"n", 0}}, {{"n", 1}}, {{"n", 32}}, {{"n", 45}}});
}

TEST_CASE("short rows are scattered, in several blocks") {
  Graph g;
  const Dim n = g.symbol({"n", {1, 9999}});
  for (const int64_t width : {1, 3}) {
    const Shape updates = {2, 9, width};
    const Tensor rows = (iota(g, updates, 1) % Dim(7) * Dim(431) + iota(g, updates, 2)) % n;
    const std::string name = std::to_string(width);
    g.output("y" + name, scatter(g.input("x" + name, {F32, {2, n, width}}), broadcast(rows, updates),
                                 g.input("updates" + name, {F32, updates}), Add));
  }
  test::check_shapes(g, {{{"n", 1}}, {{"n", 37}}, {{"n", 2600}}});
}

TEST_CASE("each of many parts with extents of their own finds its place") {
  Graph g;
  std::vector<Tensor> parts;
  Bindings extents;
  for (int i = 0; i < 11; ++i) {
    const std::string name = fmt::format("n{}", i);
    parts.push_back(g.input("x" + name, {F32, {3, g.symbol({name})}}));
    extents[name] = i * 13 % 39;
  }
  g.output("y", concat(parts, 1));
  test::check_shapes(g, {extents});
}

TEST_CASE("strided loads touch nothing beyond their ends") {
  Graph g;
  const Dim length = g.symbol({"length", {1, 1000}});
  const Tensor x = g.input("x", {F32, {length}});
  for (const int step : {-3, -1, 2, 5, 8}) {
    const Dim n = (length - 1) / std::abs(step) + 1;
    const Tensor picked = slice(x, 0, step < 0 ? length - 1 : 0, n, step);
    g.output(std::to_string(step), picked + pad_axis(picked, 0, 3, n));
  }
  test::check_shapes(g, {{{"length", 1}}, {{"length", 121}}, {{"length", 241}}});  // Each slice ends at an end.
}

TEST_CASE("a value and its narrow copy are both stored") {
  Graph g;
  const Tensor x = g.input("x", {F32, {5, 3, 2}}), y = x - reduce(x, OpKind::Max, {1});
  g.output("narrow", cast(y, F16));
  g.output("sums", reduce(y, OpKind::Add, {0}));
  test::check_shapes(g, {{}}, 1e-3);
}

TEST_CASE("long pieces of pads, concats and tilings are shared among workgroups") {
  Graph g;
  const Dim m = g.symbol({"m"}), n = g.symbol({"n"});
  const Tensor a = g.input("a", {F32, {2, m, 3}}), b = g.input("b", {F32, {2, n, 3}});
  g.output("joined", concat({a, -b, a}, 1));
  g.output("padded", pad(b, like(b, 5), {.shape = {3, n + 9, 3}, .starts = {-1, -4, 0}}));
  g.output("tiled", reshape(broadcast(insert_axis(a, 1), {2, 2, m, 3}), {2, m * 6}) + 1);
  test::check_shapes(g, {{{"m", 0}, {"n", 7}}, {{"m", 2750}, {"n", 0}}, {{"m", 21}, {"n", 2801}}});
}

TEST_CASE("reductions and scans go down strips of columns") {
  Graph g;
  const Dim m = g.symbol({"m"}), n = g.symbol({"n"});
  const Tensor x = g.input("x", {F32, {2, m, n}});
  g.output("sums", reduce(x, Add, {1}));
  g.output("highest", reduce(swap_last(x), Max, {0, 2}));
  g.output("backwards", reversed(scan(reversed(x, 1), Add, 1), 1));
  test::check_shapes(g, {{{"m", 0}, {"n", 5}}, {{"m", 19}, {"n", 531}}});
}

TEST_CASE("a long reduction with few results is split") {
  Graph g;
  const Tensor x = g.input("x", {I32, {g.symbol({"m"}), 513}});
  g.output("columns", reduce(x, Add, {0}));
  g.output("all", reduce(x, Add, {0, 1}));
  test::check_shapes(g, {{{"m", 515}}});
}

TEST_CASE("windows slide along the rows of planes") {
  Graph g;
  const Tensor x = g.input("x", {F32, {2, 3, 4, g.symbol({"w", {1, 1000}})}});
  const auto convolved = [&](const Ints& filters, int64_t groups, const WindowAttrs& window) {
    return channels_first(convolve(x, test::random_weight(g, filters), groups, window) + 1);
  };
  g.output("halved", channels_first(pool(channels_last(x), square_window(x, 3, 2), Max)));
  g.output("wide", channels_first(pool(channels_last(x), square_window(x, 7, 1), Add)));
  g.output("depthwise", convolved({3, 1, 3, 3}, 3, square_window(x, 3, 1, 2)));
  g.output("grouped", convolved({6, 1, 3, 3}, 3, square_window(x, 3, 3)));
  g.output("many filters", convolved({13, 3, 3, 3}, 1, square_window(x, 3, 2)));
  g.output("pointwise", convolved({2, 3, 1, 1}, 1, square_window(x, 1, 1)));
  test::check_shapes(g, {{{"w", 1}}, {{"w", 150}}});
}

TEST_CASE("products with one column, or one row, are sums") {
  Graph g;
  const Dim n = g.symbol({"n"});
  const Tensor x = g.input("x", {F32, {3, n, 20}}), row = g.input("row", {F32, {3, 1, n}});
  g.output("pooled", matmul(row, x));
  g.output("scores", matmul(x, test::random_weight(g, {20, 1})));
  g.output("dots", matmul(insert_axis(x, 2), insert_axis(x, 3)));
  test::check_shapes(g, {{{"n", 0}}, {{"n", 21}}});
}

TEST_SUITE_END();

}  // namespace rlxc
