#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// Replaces spelled-out activations, norms, softmax, rope and attention with their composites.
Graph recognize_composites(const Graph& graph);

// Each takes the last node of a pattern, and gives its composite or an empty Tensor.
Tensor recognize_activation(Tensor y);
Tensor recognize_attention(Tensor y);

// x * c or x / c as (x, the factor), through any number of steps; anything else as (itself, 1). It stops at a factor so
// extreme that moving it could make a value overflow or vanish.
std::pair<Tensor, double> peel_scale(Tensor y);

// Whether `value` can be what became of `exact` when it, or two factors of it, were rounded to `dtype`.
bool is_rounding_of(double exact, double value, DType dtype);

// The first answer that `match` has for the operands of an `op` node, in either order.
template <class Match>
Tensor either_order(Tensor y, OpKind op, Match match) {
  if (!y.is(op)) return {};
  const Tensor found = match(y.input(0), y.input(1));
  return found ? found : match(y.input(1), y.input(0));
}

}  // namespace rlxc
