// The operators that write into a copy of a tensor.

#include "compiler/frontend/onnx/operator.h"
#include "compiler/ops/scatter.h"

namespace rlxc::onnx {
namespace {

Tensor scatter_reducing(Call& c, Tensor table, Tensor rows, Tensor updates, int64_t axis) {
  std::string_view name = c.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (table.dtype() == DType::Bool && (name == "add" || name == "mul")) name = name == "add" ? "max" : "min";
  if (name != "mean")
    return scatter_along(table, rows, updates, axis, name == "none" ? OpKind::Update : parse_op(name));
  c.need(is_float(table.dtype()), "floats to take the mean of");
  const auto ones = [](Tensor x) { return broadcast(like(widen(x), 1), x.shape()); };
  const Tensor sums = scatter_along(widen(table), rows, widen(updates), axis, OpKind::Add);
  return cast(sums / scatter_along(ones(table), rows, ones(updates), axis, OpKind::Add), table.dtype());
}

Results scatter_elements(Call& c) {
  const int64_t axis = c.axis(c.integer("axis", 0), c[0].rank());
  c.need(c[1].rank() == c[0].rank() && c[2].rank() == c[0].rank() && is_integer(c[1].dtype()),
         "integer indices and updates of its table's rank");
  // The updates may cover only a corner of the other axes.
  const PadAttrs whole{.shape = c[0].shape().with(axis, c[1].shape()[axis]), .starts = Shape::filled(c[0].rank(), 0)};
  for (int other = 0; other < c[0].rank(); ++other) {
    if (other != axis) c.checked_positions(iota(c.graph, c[1].shape(), other), c[0].shape()[other]);
  }
  const Dim& size = c[0].shape()[axis];
  const Tensor indices = wrapped(c.checked_indices(c[1], size), size), rows = pad(indices, extent(c.graph, -1), whole);
  const Tensor values = broadcast(c[2], c[1].shape()), updates = pad(values, like(c[2], 0), whole);
  return scatter_reducing(c, c[0], rows, updates, axis);
}

Results scatter_nd(Call& c) {
  const Shape& shape = c[0].shape();
  const int last = c[1].rank() - 1;
  c.need(last >= 0 && is_integer(c[1].dtype()) && c[1].shape()[last].is_constant() &&
             c[1].shape()[last].offset() <= shape.rank(),
         "integer index tuples that fit its table's rank");
  const int64_t depth = c[1].shape()[last].offset();
  const Shape tuples = c[1].shape().drop_back(1);
  Tensor row = broadcast(extent(c.graph, 0), tuples);
  for (int64_t axis = 0; axis < depth; ++axis) {
    row = row * shape[axis] + wrapped(c.checked_indices(entry(c[1], last, axis), shape[axis]), shape[axis]);
  }
  const Dim width = shape.drop_front(depth).elements();
  const Tensor y = scatter_reducing(c, reshape(c[0], {shape.slice(0, depth).elements(), width}), along(row, 0, 2),
                                    reshape(c[2], {tuples.elements(), width}), 0);
  return reshape(y, shape);
}

Results tensor_scatter(Call& c) {
  const int rank = c[0].rank();
  const int64_t axis = c.axis(c.integer("axis", -2), rank);
  c.need(axis > 0 && c[1].rank() == rank, "an update of its cache's rank, and an axis behind the batch");
  Tensor rows = iota(c.graph, c[1].shape(), axis);
  if (c.has(2)) rows = rows + along(c[2], 0, rank);
  if (c.choice("mode", {"linear", "circular"}) == "circular") rows = rows % c[0].shape()[axis];
  rows = broadcast(c.checked_positions(rows, c[0].shape()[axis]),
                   c[1].shape().slice(0, axis + 1).append(Shape::filled(rank - axis - 1, 1)));
  return scatter_along(c[0], rows, c[1], axis, OpKind::Update);
}

}  // namespace

Operators scatter_operators() {
  return {
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace rlxc::onnx
