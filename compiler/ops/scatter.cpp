#include "compiler/ops/scatter.h"

#include "compiler/ops/expressions.h"

namespace rlxc {

Tensor scatter_along(Tensor table, Tensor rows, Tensor updates, int64_t axis, OpKind combine) {
  const auto grouped = [&](Tensor x) {
    return reshape(x,
                   {x.shape().slice(0, axis).elements(), x.shape()[axis], x.shape().drop_front(axis + 1).elements()});
  };
  const Tensor grouped_table = grouped(table), grouped_rows = grouped(rows);
  return reshape(scatter(grouped_table, grouped_rows, grouped(updates), combine), table.shape());
}

}  // namespace rlxc
