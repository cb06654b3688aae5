#pragma once

// How far rounding may take each element of a right result. Beside each value the evaluator carries its slack: about
// six standard deviations of its error, if roundings are independent. In f32:
//
//   x + 1e6                is known to about 1, whatever x is
//   (x + 1e6) - 1e6        keeps that slack: cancellation loses the value, and not the error
//   round(2.5 ± 1e-6)      has a slack of 1, since it may go either way, and round(2.4 ± 1e-6) has none
//
// A worst case would grow with each layer until it allowed anything. Indices, and tests for equality, get no slack.

#include "compiler/graph/reference.h"
#include "compiler/kernel/target.h"

namespace rlxc {

// What a compilation does to a model's numbers, beyond rounding them to their types.
struct Arithmetic {
  Arithmetic(const Graph& compiled, const Target& target);

  DType operands = DType::F64;  // What matrix units may narrow theirs to. tf32 counts as f16.
  bool quantizes = false;       // Activations, to 8 bits, before they meet weights.
  bool uses_winograd = false;
  double tolerance;  // The usual one, by the narrowest type that a result is rounded to.
};

// The graph's outputs, each with its slack.
std::vector<ExactArray> evaluate_with_slack(const Graph& graph, const Arrays& inputs, const Arithmetic& arithmetic);

}  // namespace rlxc
