#include "compiler/ops/ranking.h"

#include <cmath>

#include "compiler/ops/expressions.h"

namespace rlxc {
namespace {

constexpr int64_t kShortestRun = 1024, kEntrantsPerWinner = 64;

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

}  // namespace

TopK top_k(Tensor x, const Dim& k, int64_t axis, bool largest) {
  const int last = x.rank() - 1;
  const Tensor rows = move_axis(x, axis, last);
  const Tensor indices = best_positions(x.dtype() == DType::Bool ? cast(rows, DType::U8) : rows, k, !largest);
  return {move_axis(gather_along(rows, indices, last), last, axis), move_axis(indices, last, axis)};
}

Tensor find_extreme(Tensor x, OpKind combine, int64_t axis, bool takes_last) {
  const Tensor is_extreme = equal(x, reduce(x, combine, {axis})) | is_nan(x);
  const Tensor positions =
      select(is_extreme, iota(*x.graph, x.shape(), axis), extent(*x.graph, takes_last ? 0 : x.shape()[axis]));
  return reduce(positions, takes_last ? OpKind::Max : OpKind::Min, {axis});
}

}  // namespace rlxc
