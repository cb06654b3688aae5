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

// The corners that are nearest to and furthest from the origin, each as [batch, box, 2].
std::pair<Tensor, Tensor> read_corners(Call& c) {
  const Tensor a = slice(widen(c[0]), 2, 0, 2), b = slice(widen(c[0]), 2, 2, 2);
  if (c.integer("center_point_box", 0) != 0) return {a - b * 0.5, a + b * 0.5};
  return {minimum(a, b), maximum(a, b)};
}

// The intersection over the union of the box `chosen` for each [batch, class, 1] with each [batch, 1, box].
Tensor overlap(const std::pair<Tensor, Tensor>& corners, Tensor chosen) {
  Tensor shared = like(corners.first, 1), area = shared, chosen_area = shared;
  for (const int axis : {0, 1}) {
    const Tensor low = entry(corners.first, 2, axis), high = entry(corners.second, 2, axis);
    const auto of_chosen = [&](Tensor x) { return gather_at(x, {iota(*x.graph, chosen.shape(), 0), chosen}); };
    const Tensor side = minimum(insert_axis(high, 1), of_chosen(high)) - maximum(insert_axis(low, 1), of_chosen(low));
    shared = shared * maximum(side, like(side, 0));
    area = area * insert_axis(high - low, 1);
    chosen_area = chosen_area * (of_chosen(high) - of_chosen(low));
  }
  return shared / (area + chosen_area - shared);
}

// Each trip takes the best box that is left for every image and class at once.
Results suppress_boxes(Call& c) {
  c.need(c[0].rank() == 3 && c[0].shape()[2] == 4 && c[1].rank() == 3,
         "boxes of [batch, box, 4], and scores of 3 axes");
  c.need_equal(c[0].shape()[1], c[1].shape()[2], "a score for each box");
  const Tensor scores = widen(c[1]), gone = like(scores, -HUGE_VAL);
  const auto threshold = [&](size_t input, Tensor otherwise) {
    return c.has(input) ? cast(reshape(c[input], {}), scores.dtype()) : otherwise;
  };
  const Dim boxes = scores.shape()[2];
  const auto at_most_all = [&](Tensor most) { return minimum(maximum(most, like(most, 0)), number(most, boxes)); };
  c.need(!c.has(2) || c[2].shape().elements() == 1, "one number of boxes");
  const Dim trips = c.has(2) ? max(min(c.dims(2, at_most_all)[0], boxes), 0) : 0;
  const std::pair<Tensor, Tensor> corners = read_corners(c);
  const auto take_best = [&](Tensor /*counter*/, const std::vector<Tensor>& carried) {
    const Tensor left = carried[0], best = find_extreme(left, OpKind::Max, 2);
    const Tensor is_best = equal(iota(c.graph, left.shape(), 2), best);
    const Tensor rest = select(is_best | (threshold(3, like(left, 0)) < overlap(corners, best)), gone, left);
    const Tensor taken = select(gone < reduce(left, OpKind::Max, {2}), best, like(best, -1));
    return Trip{{rest}, {entry(taken, 2, 0)}, gone < reduce(rest, OpKind::Max, {0, 1, 2})};
  };
  const Tensor taken =
      move_axis(run_loop(c, trips, {select(threshold(4, gone) < scores, scores, gone)}, take_best)[1], 0, 2);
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
