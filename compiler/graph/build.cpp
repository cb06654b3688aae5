#include "compiler/graph/build.h"

#include <algorithm>
#include <numeric>

namespace rlxc {

Tensor constant(Graph& graph, DType dtype, Scalar value) {
  if (is_float(dtype)) value = Scalar::of(dtype, value.real);
  return graph.apply(OpKind::Constant, {}, {.dtype = dtype, .integer = value.integer, .real = value.real});
}

Tensor like(Tensor other, double value) {
  return constant(*other.graph, other.dtype(), Scalar::of(other.dtype(), value));
}

Tensor extent(Graph& graph, const Dim& value, DType dtype) {
  if (value.is_constant()) return constant(graph, dtype, Scalar::of(dtype, value.offset()));
  return graph.apply(OpKind::Extent, {}, {.dtype = dtype, .extent = value});
}

Tensor iota(Graph& graph, const Shape& shape, int64_t axis) {
  const Tensor positions = graph.apply(OpKind::Iota, {}, {.extent = shape[axis]});
  return reshape(positions, Shape::filled(shape.rank(), 1).with(axis, shape[axis]));
}

std::optional<double> constant_value(Tensor x) {
  if (x.is(OpKind::Broadcast)) x = x.input(0);
  if (!x.is(OpKind::Constant)) return {};
  return Scalar{x.attributes().real, x.attributes().integer}.as_real(x.dtype());
}

Tensor with_rank(Tensor x, int rank) {
  return reshape(x, Shape::filled(std::max(rank - x.rank(), 0), 1).append(x.shape()));
}

Tensor move_axis(Tensor x, int64_t from, int64_t to) {
  Ints axes = count_up(0, x.rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return transpose(x, axes);
}

Tensor slice(Tensor x, int64_t axis, const Dim& start, const Dim& count, int64_t step) {
  Ints steps(x.rank(), 1);
  steps.at(axis) = step;
  const Shape starts = Shape::filled(x.rank(), 0).with(axis, start);
  return make(OpKind::Slice, {x}, {.shape = x.shape().with(axis, count), .starts = starts, .steps = steps});
}

Tensor mean(Tensor x, const Ints& axes) {
  const Tensor sum = reduce(widen(x), OpKind::Add, axes);
  return cast(sum / extent(*x.graph, x.shape().pick(axes).elements(), sum.dtype()), x.dtype());
}

Tensor log1p(Tensor x) {
  const Tensor sum = x + 1;
  return select(equal(sum, like(x, 1)), x, make(OpKind::Log, {sum}) * (x / (sum + -1)));
}

Tensor apply_along(OpKind op, Tensor x, const Ints& axes, const Attributes& attributes) {
  Ints order = count_up(0, x.rank());
  std::erase_if(order, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  order.insert(order.end(), axes.begin(), axes.end());
  const Tensor moved = transpose(x, order);
  const Tensor rows =
      reshape(moved, moved.shape().drop_back(std::ssize(axes)).append({x.shape().pick(axes).elements()}));
  return transpose(reshape(make(op, {rows}, attributes), moved.shape()), inverse(order));
}

Ints count_up(int64_t from, int64_t to) {
  Ints values(std::max<int64_t>(to - from, 0));
  std::iota(values.begin(), values.end(), from);
  return values;
}

Ints inverse(const Ints& permutation) {
  Ints result(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) result[permutation[i]] = i;
  return result;
}

}  // namespace rlxc
