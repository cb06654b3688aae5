#include "compiler/ops/expressions.h"

namespace rlxc {

Tensor insert_axis(Tensor x, int64_t axis) {
  return reshape(x, x.shape().slice(0, axis).append({1}).append(x.shape().drop_front(axis)));
}

Tensor entry(Tensor x, int64_t axis, const Dim& position) {
  const Tensor part = slice(x, axis, position, 1);
  return reshape(part, x.shape().slice(0, axis).append(x.shape().drop_front(axis + 1)));
}

Tensor along(Tensor vector, int64_t axis, int rank) {
  return reshape(vector, Shape::filled(rank, 1).with(axis, vector.shape().elements()));
}

Tensor repeat_each(Tensor x, int64_t axis, const Dim& times) {
  const Tensor spaced = insert_axis(x, axis + 1);
  return reshape(broadcast(spaced, spaced.shape().with(axis + 1, times)),
                 x.shape().with(axis, x.shape()[axis] * times));
}

Tensor stack(std::vector<Tensor> parts, int64_t axis) {
  for (Tensor& part : parts) part = insert_axis(part, axis);
  return concat(parts, axis);
}

Tensor pad_axis(Tensor x, int64_t axis, const Dim& start, const Dim& count, double fill) {
  return pad(x, like(x, fill),
             {.shape = x.shape().with(axis, count), .starts = Shape::filled(x.rank(), 0).with(axis, start)});
}

Tensor wrapped(Tensor index, const Dim& size) {
  const Tensor wide = cast(index, DType::I64);
  return select(wide < 0, wide + size, wide);
}

Tensor gather_at(Tensor table, const std::vector<Tensor>& indices) {
  Tensor position = extent(*table.graph, 0);
  for (int axis = 0; const Tensor index : indices) {
    const Dim& size = table.shape()[axis++];
    position = position * size + wrapped(index, size);
  }
  const Shape rows = {table.shape().slice(0, std::ssize(indices)).elements()};
  return gather(reshape(table, rows.append(table.shape().drop_front(std::ssize(indices)))), position, 0);
}

Tensor gather_along(Tensor table, Tensor indices, int64_t axis) {
  std::vector<Tensor> each(table.rank());
  for (int i = 0; i < table.rank(); ++i) each[i] = i == axis ? indices : iota(*table.graph, indices.shape(), i);
  return gather_at(table, each);
}

}  // namespace rlxc
