#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// A copy of `table` into which the updates go, in order, at the i64 `rows` of one axis. A row out of range is skipped.
// `rows` is the updates' shape up to `axis`, and may have extents of 1 behind it.
Tensor scatter_along(Tensor table, Tensor rows, Tensor updates, int64_t axis, OpKind combine);

}  // namespace rlxc
