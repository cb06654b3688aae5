#pragma once

#include "compiler/graph/graph.h"

namespace rlxc::exported {

// Some rows of a tensor, taken as early as they can be, so that the others are never computed.
struct Rows {
  Dim count;
  std::function<Tensor(Tensor x, int axis)> take;  // Those of `x` along that axis.
  std::function<bool(Tensor x)> looks_behind;      // Whether to try to take them from the inputs of `x` instead.

  Tensor of(Tensor x, int axis) const;
};

}  // namespace rlxc::exported
