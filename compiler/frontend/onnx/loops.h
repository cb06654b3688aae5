#pragma once

// Loops and branches, from functions that build their bodies.

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {

struct Trip {
  std::vector<Tensor> carried;         // To the next trip.
  std::vector<Tensor> collected = {};  // From every trip.
  Tensor goes_on = {};                 // If it is false, this trip is the last.
};

// It may be called several times, to see how shapes change from trip to trip.
using LoopBody = std::function<Trip(Tensor counter, const std::vector<Tensor>& carried)>;

// The carried values, and then each collected one with an axis of trips in front. A few trips are unrolled.
Results run_loop(Call& c, const Dim& most_trips, const std::vector<Tensor>& initial, const LoopBody& body);

// The results of `branch(condition)`.
Results run_branch(Call& c, Tensor condition, const std::function<Results(bool)>& branch);

// The entry of the first axis that a loop's counter names. In an unrolled loop that is a view.
Tensor entry_at(Call& c, Tensor x, Tensor counter);

}  // namespace rlxc::onnx
