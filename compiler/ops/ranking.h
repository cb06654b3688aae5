#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

struct TopK {
  Tensor values, indices;
};

// The k largest or smallest along an axis, in order. Of equal ones the first wins, and NaN is largest.
TopK top_k(Tensor x, const Dim& k, int64_t axis, bool largest);

// Where the largest or smallest element along an axis is. NaN counts as extreme. The axis stays.
Tensor find_extreme(Tensor x, OpKind combine, int64_t axis, bool takes_last = false);

}  // namespace rlxc
