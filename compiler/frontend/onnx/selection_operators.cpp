// The operators that keep some elements, so that the data decide the shapes of their results.

#include <cmath>

#include "compiler/frontend/onnx/loops.h"
#include "compiler/graph/control.h"
#include "compiler/ops/ranking.h"

namespace rlxc::onnx {
namespace {

Tensor flat(Tensor x) { return along(x, 0, 1); }

// A vector of `count` in which each of `places` that lies within it holds its own position in `places`.
Tensor invert(Tensor places, const Dim& count) {
  const auto column = [](Tensor vector) { return along(vector, 1, 3); };
  const Tensor zeros = broadcast(like(places, 0), {1, count, 1}), own = iota(*places.graph, places.shape(), 0);
  const Tensor rows = column(places);
  return flat(scatter(zeros, rows, column(own), OpKind::Update));
}

// For each flag of a vector, how many up to and including it are set, less 1.
Tensor number_set(Tensor flags) { return scan(cast(flags, DType::I64), OpKind::Add, 0) - 1; }

Tensor find_set(Tensor flags) {
  const Dim count = measure(reduce(cast(flags, DType::I64), OpKind::Add, {0}), {0, flags.shape()[0].range().max})[0];
  const Tensor places = number_set(flags);
  return invert(select(flags, places, like(places, -1)), count);
}

// A vector for each axis.
std::vector<Tensor> coordinates(Tensor positions, const Shape& shape) {
  std::vector<Tensor> each(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    each[axis] = positions / shape.drop_front(axis + 1).elements() % shape[axis];
  }
  return each;
}

Results non_zero(Call& c) {
  const Tensor x = with_rank(c[0], std::max(c[0].rank(), 1));
  return stack(coordinates(find_set(flat(~equals(x, 0))), x.shape()), 0);
}

Results compress(Call& c) {
  const Tensor x = c.attribute("axis") ? c[0] : flat(c[0]);
  const int64_t axis = c.axis(c.integer("axis", 0), x.rank());
  c.need(c[1].rank() == 1 && c[1].dtype() == DType::Bool, "a vector of bools as its condition");
  return gather(x, find_set(slice(c[1], 0, 0, min(c[1].shape()[0], x.shape()[axis]))), axis);
}

Tensor ascending(Tensor keys) { return argsort(keys, {.k = keys.shape()[0], .is_ascending = true}); }

// Sorting is stable, so to sort by each column in turn, from the last, sorts the rows.
Tensor order_rows(Call& c, Tensor rows) {
  const Tensor columns = reversed(swap_last(rows), 0);
  return run_loop(c, Dim(rows.shape()[1]), {iota(c.graph, {rows.shape()[0]}, 0)},
                  [&](Tensor counter, const auto& order) {
                    return Trip{{gather(order[0], ascending(gather(entry_at(c, columns, counter), order[0], 0)), 0)}};
                  })[0];
}

Results unique(Call& c) {
  const Tensor x = c.attribute("axis") ? c[0] : flat(c[0]);
  const int64_t axis = c.axis(c.integer("axis", 0), x.rank());
  const Dim size = x.shape()[axis];
  const Tensor numbers = x.dtype() == DType::Bool ? cast(x, DType::U8) : x;
  const Tensor rows = reshape(move_axis(numbers, axis, 0), {size, x.shape().with(axis, 1).elements()});
  const Tensor order = order_rows(c, rows), sorted = gather(rows, order, 0);
  const Tensor differs = flat(reduce(~equal(sorted, pad_axis(sorted, 0, -1, size)), OpKind::Max, {1}));
  const Tensor starts_run = differs | equals(iota(c.graph, {size}, 0), 0), starts = find_set(starts_run);
  const Dim count = starts.shape()[0];
  const Tensor ends = pad(starts, number(starts, size), {.shape = {count}, .starts = {1}});
  Tensor firsts = gather(order, starts, 0), runs = gather(number_set(starts_run), invert(order, size), 0);
  Tensor counts = ends - starts;
  if (c.integer("sorted", 1) == 0) {
    const Tensor as_met = ascending(firsts);
    firsts = gather(firsts, as_met, 0);
    counts = gather(counts, as_met, 0);
    runs = gather(invert(as_met, count), runs, 0);
  }
  return {gather(x, firsts, axis), firsts, runs, counts};
}

// The corner that is nearest to the origin, and then the furthest.
Tensor read_corners(Call& c) {
  const Tensor boxes = cast(c[0], DType::F32), a = slice(boxes, 2, 0, 2), b = slice(boxes, 2, 2, 2);
  if (c.integer("center_point_box", 0) != 0) return concat({a - b * 0.5, a + b * 0.5}, 2);
  return concat({minimum(a, b), maximum(a, b)}, 2);
}

// For each image and class, the boxes whose scores are above the threshold, best first, with -1 in place of the others.
// Only as many are sorted as the fullest class has.
Tensor rank_candidates(Call& c) {
  const Tensor scores = widen(c[1]);
  const Tensor threshold = c.has(4) ? cast(reshape(c[4], {}), scores.dtype()) : like(scores, -HUGE_VAL);
  const Tensor may_pass = ~make(OpKind::LessEqual, {scores, threshold});  // A NaN sorts first, so it takes a place.
  const Tensor fullest = reduce(reduce(cast(may_pass, DType::I32), OpKind::Add, {2}), OpKind::Max, {0, 1});
  const Dim count = measure(maximum(fullest, like(fullest, 0)), {0, scores.shape()[2].range().max})[0];
  const auto [values, order] = top_k(scores, count, 2, true);
  return select(threshold < values, order, like(order, -1));
}

Results suppress_boxes(Call& c) {
  c.need(c[0].rank() == 3 && c[0].shape()[2] == 4 && c[1].rank() == 3,
         "boxes of [batch, box, 4], and scores of 3 axes");
  c.need_equal(c[0].shape()[1], c[1].shape()[2], "a score for each box");
  const Dim boxes = c[1].shape()[2];
  const auto at_most_all = [&](Tensor most) { return minimum(maximum(most, like(most, 0)), number(most, boxes)); };
  c.need(!c.has(2) || c[2].shape().elements() == 1, "one number of boxes");
  const Dim most = c.has(2) ? max(c.dims(2, at_most_all)[0], 0) : 0;
  const Tensor order = rank_candidates(c), corners = read_corners(c);
  const Tensor overlap = c.has(3) ? cast(reshape(c[3], {}), DType::F32) : like(corners, 0);
  const Tensor taken = suppress(corners, order, overlap, min(most, order.shape()[2]));
  const Tensor kept = find_set(flat(taken > -1));
  std::vector<Tensor> columns = coordinates(kept, taken.shape());
  columns[2] = gather(flat(taken), kept, 0);
  return stack(columns, 1);
}

}  // namespace

Operators selection_operators() {
  return {{"Compress", compress}, {"NonMaxSuppression", suppress_boxes}, {"NonZero", non_zero}, {"Unique", unique}};
}

}  // namespace rlxc::onnx
