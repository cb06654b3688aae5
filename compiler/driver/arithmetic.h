#pragma once

#include "compiler/graph/graph.h"
#include "compiler/kernel/target.h"
#include "runtime/base/rounding.h"

namespace rlxc {

// What a compilation does to a model's numbers, beyond rounding them to their types.
struct Arithmetic {
  Arithmetic(const Graph& compiled, const Target& target);

  DType operands = DType::F64;  // What matrix units may narrow theirs to. tf32 counts as f16.
  bool quantizes = false;       // Activations, to 8 bits, before they meet weights.
  bool uses_winograd = false;
  Rounding rounding;

  double tolerance() const { return usual_tolerance(rounding); }
};

// The slack of one rounding, as a share of the value. That of f32 also covers the functions of math.cpp.
double rounding_of(DType dtype);
bool is_combining(OpKind op);
bool rounds(const Graph& graph, const Node& node);  // Whether it makes floats that its operands did not hold.

}  // namespace rlxc
