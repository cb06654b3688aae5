#pragma once

// A running error analysis beside the evaluator. For each element it bounds how far a correct target may be from the
// f64 value, given how far the operands may be and what the operator's own rounding adds. With x = 0.3 in f32:
//
//   y = x * 10     is 3.00000012, to within 1.2e-7
//   y - 3          is 1.2e-7, to within 1.2e-7: cancellation keeps the error and loses the value
//   3 < y          is unknown, since rounding decides it
//
// So no tolerance is chosen for a graph, and what can be exact, such as integers and data that only moves, must be.

#include <cmath>

#include "compiler/graph/reference.h"
#include "tests/random/trial.h"

namespace rlxc::trials {

constexpr double kUnknown = HUGE_VAL;

struct Estimate {
  ExactArray value;
  ExactArray error;  // In `real`. For an integer, NaN or infinity, it is 0 or kUnknown.
};

class Estimator {
 public:
  Estimator(Graph graph, const Run& run) : graph_(std::move(graph)), run_(run) {}
  const Estimate& operator[](NodeId id);

 private:
  Estimate decomposed(Tensor composite);

  Graph graph_;  // Decompositions are added to it.
  const Run& run_;
  std::map<NodeId, Estimate> estimates_;
};

// 0 between equal infinities and between NaNs, and kUnknown between those and anything else.
double distance(double a, double b);

}  // namespace rlxc::trials
