// The operators that find where the largest or smallest elements are. Of equal ones, the first wins.

#include "compiler/frontend/onnx/operator.h"
#include "compiler/ops/ranking.h"

namespace rlxc::onnx {
namespace {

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

Results ranked(Call& c) {
  c.ignore({"sorted"});
  const int64_t axis = c.axis(c.integer("axis", -1), c[0].rank());
  const Shape count = c.opset < 10 ? Shape{c.integer("k")} : c.dims(1);
  const Requirement fits{count.elements(), c[0].shape()[axis], false, fmt::format("TopK '{}': its k", c.node.name)};
  c.need(count.rank() == 1 && c.graph.require(fits), "one k that its axis can supply");
  const auto [values, indices] = top_k(c[0], count[0], axis, c.integer("largest", 1) != 0);
  return {values, indices};
}

}  // namespace

Operators ranking_operators() {
  return {
      {"ArgMax", position_of<OpKind::Max>},
      {"ArgMin", position_of<OpKind::Min>},
      {"Hardmax", hardmax},
      {"TopK", ranked},
  };
}

}  // namespace rlxc::onnx
