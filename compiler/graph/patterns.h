#pragma once

// Questions that both frontends and passes ask about a node.

#include "compiler/graph/graph.h"

namespace rlxc {

inline Tensor behind_views(Tensor x) {
  while (info(x.node().op).role == Role::View) x = x.input(0);
  return x;
}

// Whether it adds rows to an input of any length, as an exported decoder does to its keys and values.
inline bool appends_to_past(Tensor y) {
  if (!y.is(OpKind::Concat) || y.rank() < 3) return false;
  Tensor past = y.input(0);
  while (past.is(OpKind::Slice)) past = past.input(0);
  return past.is(OpKind::Input) && !past.shape()[y.attrs<AxisAttrs>().axis].is_constant();
}

}  // namespace rlxc
