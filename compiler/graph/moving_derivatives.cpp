// Operators that move elements about. Their gradients move the other way.

#include "compiler/graph/build.h"
#include "compiler/graph/derivatives.h"

namespace rlxc {
namespace {

// `x` with its first element at `place` in zeros of `shape`. What falls outside is dropped.
Tensor placed(Tensor x, Shape place, const Shape& shape) {
  for (int axis = 0; axis < place.rank(); ++axis) place[axis] = 0 - place[axis];
  return pad(x, like(x, 0), {.shape = shape, .starts = place});
}

// Follows each element along `axis` with step - 1 zeros.
Tensor spaced(Tensor x, int axis, int64_t step) {
  const Shape& shape = x.shape();
  const Shape runs = shape.slice(0, axis + 1).append({1}).append(shape.drop_front(axis + 1));
  const Tensor padded = placed(reshape(x, runs), Shape::filled(runs.rank(), 0), runs.with(axis + 1, step));
  return reshape(padded, shape.with(axis, shape[axis] * step));
}

}  // namespace

Tensor derive_reshape(Tensor y, Tensor g, size_t) { return reshape(g, y.input(0).shape()); }
Tensor derive_transpose(Tensor y, Tensor g, size_t) { return transpose(g, inverse(y.attrs<TransposeAttrs>().axes)); }

Tensor derive_slice(Tensor y, Tensor g, size_t) {
  Shape lowest = y.attrs<SliceAttrs>().starts;
  for (int axis = 0; axis < y.rank(); ++axis) {
    const int64_t step = y.attrs<SliceAttrs>().steps[axis];
    const Dim count = y.shape()[axis];
    if (step == 0 || count == 1) {
      g = reduce(g, OpKind::Add, {axis});
      continue;
    }
    if (step < 0) {
      lowest[axis] = lowest[axis] + (count - 1) * step;
      g = slice(g, axis, count - 1, count, -1);
    }
    if (std::abs(step) > 1) g = spaced(g, axis, std::abs(step));
  }
  return placed(g, lowest, y.input(0).shape());
}

Tensor derive_pad(Tensor y, Tensor g, size_t input) {
  const Shape& inner = y.input(0).shape();
  if (input == 0) return placed(g, y.attrs<PadAttrs>().starts, inner);
  return g * with_inputs(y, {zeros(g, inner), like(g, 1)});
}

Tensor derive_concat(Tensor y, Tensor g, size_t input) {
  const int64_t axis = y.attrs<AxisAttrs>().axis;
  Dim start;
  for (size_t part = 0; part < input; ++part) start = start + y.input(part).shape()[axis];
  return slice(g, axis, start, y.input(input).shape()[axis]);
}

Tensor derive_gather(Tensor y, Tensor g, size_t) {
  const int64_t axis = y.attrs<AxisAttrs>().axis;
  const Shape& table = y.input(0).shape();
  const Dim before = table.slice(0, axis).elements(), after = table.drop_front(axis + 1).elements();
  const Dim count = y.input(1).shape().elements();
  const Tensor chosen = reshape(cast(y.input(1), DType::I64), {1, count, 1});
  const Tensor size = extent(*y.graph, table[axis]), zero = like(size, 0);
  const Tensor rows = maximum(minimum(select(chosen < zero, chosen + size, chosen), size + -1), zero);
  const Tensor empty = zeros(g, {before, table[axis], after});
  return reshape(scatter(empty, rows, reshape(g, {before, count, after})), table);
}

Tensor derive_scatter(Tensor y, Tensor g, size_t input) {
  Graph& graph = *y.graph;
  const OpKind op = y.attrs<ScatterAttrs>().combine;
  const Tensor table = y.input(0), rows = y.input(1), updates = y.input(2);
  const Shape& shape = y.shape();
  const Tensor lands = (like(rows, -1) < rows) & (rows < extent(graph, shape[1]));
  const Tensor places = (iota(graph, shape, 0) * extent(graph, shape[1]) + rows) * extent(graph, shape[2]);
  // For each update, the element of `x` at which it lands.
  const auto under = [&](Tensor x) {
    return gather(reshape(x, {shape.elements()}), places + iota(graph, shape, 2), 0);
  };

  if (op == OpKind::Add) return input == 0 ? g : only_where(lands, under(g));
  if (op == OpKind::Update) {
    const Tensor turn = broadcast(iota(graph, updates.shape(), 1), updates.shape());
    const Tensor last = with_inputs(y, {broadcast(like(turn, -1), shape), rows, turn});
    return input == 0 ? only_where(last < like(last, 0), g) : only_where(lands & equal(under(last), turn), under(g));
  }
  if (op == OpKind::Mul) throw no_derivative_for(op);
  const Tensor stays = equal(table, y), wins = lands & equal(updates, under(y));
  const Tensor kept = cast(stays, g.dtype()), share = g / scatter(kept, rows, cast(wins, g.dtype()));
  return input == 0 ? only_where(stays, share) : only_where(wins, under(share));
}

Tensor derive_rope(Tensor y, Tensor g, size_t input) {
  const Tensor x = widen(y.input(0));
  if (input == 1) return g * x;
  const Dim half = y.shape()[-1] / 2;
  if (const int axis = x.rank() - 1; input == 2) {
    return g * concat({-slice(x, axis, half, half), slice(x, axis, 0, half)}, axis);
  }
  const Tensor table = with_rank(widen(y.input(2)), 1), sines = broadcast(table, table.shape().with(-1, half * 2));
  const int last = sines.rank() - 1;
  const Tensor swapped = concat({slice(sines, last, half, half), slice(sines, last, 0, half)}, last);
  return make(OpKind::Rope, {g, widen(y.input(1)), -swapped});
}

}  // namespace rlxc
