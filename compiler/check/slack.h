#pragma once

// How far rounding may take each element of a right result. Beside each value the evaluator carries its slack: about
// six standard deviations of its error, if roundings are independent. In f32:
//
//   x + 1e6                is known to about 1, whatever x is
//   (x + 1e6) - 1e6        keeps that slack: cancellation loses the value, and not the error
//   round(2.5 ± 1e-6)      has a slack of 1, since it may go either way, and round(2.4 ± 1e-6) has none
//
// A worst case would grow with each layer until it allowed anything. Indices, and tests for equality, get no slack.

#include "compiler/driver/arithmetic.h"
#include "compiler/graph/reference.h"

namespace rlxc {

// The graph's outputs, each with its slack.
std::vector<ExactArray> evaluate_with_slack(const Graph& graph, const Arrays& inputs, const Arithmetic& arithmetic);

}  // namespace rlxc
