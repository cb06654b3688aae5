// The operators that find where the largest or smallest elements are. Of equal ones, the first wins.

#include <cmath>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

constexpr int64_t kShortestRun = 1024, kEntrantsPerWinner = 64;

template <OpKind Combine>
Results position_of(Call& c) {
  const int64_t axis = c.axis(c.integer("axis", 0), c[0].rank());
  const Tensor positions = find_extreme(c[0], Combine, axis, c.integer("select_last_index", 0) != 0);
  return c.integer("keepdims", 1) ? positions : entry(positions, axis, 0);
}

Results hardmax(Call& c) {
  const Shape& shape = c[0].shape();
  const int64_t axis = c.axis(c.integer("axis", c.opset < 13 ? 1 : -1), shape.rank());
  const Tensor x =
      c.opset < 13 ? reshape(c[0], shape.slice(0, axis).append({shape.drop_front(axis).elements()})) : c[0];
  return reshape(cast(equal(iota(c.graph, x.shape(), axis), find_extreme(x, OpKind::Max, axis)), x.dtype()), shape);
}

// One thread sorts a row. So a long one is cut into runs, whose winners then meet in a final.
Tensor best_positions(Tensor x, const Dim& count, bool is_ascending) {
  const auto sort = [&](Tensor rows) { return argsort(rows, {.k = count, .is_ascending = is_ascending}); };
  const int last = x.rank() - 1;
  const Dim run = max(count * kEntrantsPerWinner, kShortestRun), runs = ceil_div(x.shape()[last], run);
  if (!count.is_constant() || count == 0 || proves_at_most(runs, 4)) return sort(x);
  const double worst = !is_ascending ? -HUGE_VAL : is_float(x.dtype()) ? NAN : HUGE_VAL;
  const Tensor cut = reshape(pad_axis(x, last, 0, runs * run, worst), x.shape().with(last, runs).append({run}));
  const Tensor winners = sort(cut);
  const Shape finalists = x.shape().with(last, runs * count);
  const Tensor positions = reshape(winners + iota(*x.graph, cut.shape(), last) * run, finalists);
  return gather_along(positions, sort(reshape(gather_along(cut, winners, last + 1), finalists)), last);
}

Results top_k(Call& c) {
  c.ignore({"sorted"});
  const int64_t axis = c.axis(c.integer("axis", -1), c[0].rank()), last = c[0].rank() - 1;
  const Shape count = c.opset < 10 ? Shape{c.integer("k")} : c.dims(1);
  const Requirement fits{count.elements(), c[0].shape()[axis], false, fmt::format("TopK '{}': its k", c.node.name)};
  c.need(count.rank() == 1 && c.graph.require(fits), "one k that its axis can supply");
  const Tensor x = move_axis(c[0], axis, last), positions = best_positions(x, count[0], c.integer("largest", 1) == 0);
  return {move_axis(gather_along(x, positions, last), last, axis), move_axis(positions, last, axis)};
}

}  // namespace

Tensor find_extreme(Tensor x, OpKind combine, int64_t axis, bool takes_last) {
  const Tensor is_extreme = equal(x, reduce(x, combine, {axis})) | is_nan(x);
  const Tensor positions =
      select(is_extreme, iota(*x.graph, x.shape(), axis), extent(*x.graph, takes_last ? 0 : x.shape()[axis]));
  return reduce(positions, takes_last ? OpKind::Max : OpKind::Min, {axis});
}

Operators ranking_operators() {
  return {
      {"ArgMax", position_of<OpKind::Max>},
      {"ArgMin", position_of<OpKind::Min>},
      {"Hardmax", hardmax},
      {"TopK", top_k},
  };
}

}  // namespace rlxc::onnx
