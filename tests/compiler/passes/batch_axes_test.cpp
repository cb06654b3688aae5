#include "compiler/passes/batch_axes.h"

#include "tests/support.h"

namespace rlxc {
namespace {

// For y = function(x), where x is [batch, 4, 6].
std::string batch_axes_of(const std::function<Tensor(Tensor, const Dim&)>& function) {
  Graph g;
  const Dim batch = g.symbol({"batch", {1, 1000}});
  g.output("y", function(g.input("x", {DType::F32, {batch, 4, 6}}), batch));
  const std::optional<Ints> axes = find_batch_axes(g);
  return axes ? join(*axes) : "mixed";
}

// Element `step * row + offset` of the whole batch, for each row.
Tensor pick_from_all(Tensor x, int step, int offset) {
  const Tensor rows = iota(*x.graph, {x.shape()[0]}, 0);
  return gather(reshape(x, {x.shape().elements()}), rows * step + offset, 0);
}

#define CHECK_AXES(y, axes) CHECK(batch_axes_of([](Tensor x, [[maybe_unused]] const Dim& n) { return y; }) == (axes))

TEST_CASE("a batch is followed through whatever keeps its rows apart") {
  CHECK_AXES(reduce(exp(x), OpKind::Add, {1, 2}), "0, 0");
  CHECK_AXES(concat({move_axis(x, 0, 2), move_axis(x, 0, 2)}, 1), "0, 2");
  CHECK_AXES(matmul(reshape(x, {n * 4, 6}), test::random_weight(*x.graph, {6, 2})), "0, 0");
  CHECK_AXES(reshape(exp(reshape(move_axis(x, 0, 1), {n * 8, 3})), {4, n, 6}), "0, 1");
  CHECK_AXES(gather(test::random_weight(*x.graph, {5, 9}), cast(x, DType::I64), 1), "0, 1");
  CHECK_AXES(concat({x, broadcast(like(x, 1), {n, 1, 6})}, 1), "0, 0");
  CHECK_AXES(x + x.graph->input("other", {DType::F32, {x.graph->symbol({"m"}), 1, 1}}), "0, 0, 0");
  CHECK_AXES(pick_from_all(x, 24, 23), "0, 0");
  CHECK_AXES(x.graph->input("other", {DType::F32, {3}}), "0, -1, -1");
}

TEST_CASE("a batch whose rows meet, or depend on their number or place, is not divided") {
  using enum OpKind;
  CHECK_AXES(x - mean(x, {0}), "mixed");
  CHECK_AXES(scan(x, Add, 0), "mixed");
  CHECK_AXES(make(Softmax, {move_axis(x, 0, 2)}), "mixed");
  CHECK_AXES(matmul(reshape(x, {n, 24}), move_axis(reshape(x, {n, 24}), 0, 1)), "mixed");
  CHECK_AXES(make(Attention, std::vector(3, move_axis(x, 0, 1))), "mixed");
  CHECK_AXES(slice(x, 0, n - 1, n, -1), "mixed");
  CHECK_AXES(slice(x, 0, 0, 1), "mixed");
  CHECK_AXES(concat({x, x}, 0), "mixed");
  CHECK_AXES(pad(x, like(x, 0), {.shape = x.shape(), .starts = {-1, 0, 0}}), "mixed");
  CHECK_AXES(gather(x, cast(reshape(slice(slice(x, 1, 0, 1), 2, 0, 1), {n}), DType::I64), 0), "mixed");
  CHECK_AXES(pick_from_all(x, 24, 24), "mixed");
  CHECK_AXES(pick_from_all(x, 24, -1), "mixed");
  CHECK_AXES(pick_from_all(x, 23, 0), "mixed");
  CHECK_AXES(x * extent(*x.graph, n, DType::F32), "mixed");
  CHECK_AXES(x + cast(iota(*x.graph, x.shape(), 0), DType::F32), "mixed");
  CHECK_AXES(x + test::random_weight(*x.graph, {7, 4, 6}), "mixed");
  CHECK_AXES(reshape(x, {4, n, 6}), "mixed");
  CHECK_AXES(reshape(move_axis(x, 0, 1), {n, 4, 6}), "mixed");
  CHECK_AXES(reshape(x, {n * 24}) + reshape(move_axis(x, 0, 1), {n * 24}), "mixed");
  CHECK_AXES(reshape(move_axis(x, 0, 1), {n * 4, 6}), "mixed");  // Its rows are apart, but not in order.
}

}  // namespace
}  // namespace rlxc
