#pragma once

// Operators that go along a sequence, and that a later run can continue. Each takes a state and the position of its
// first step. At position 0 the state counts as zeros, so nothing ever has to clear it. The order of a state's
// elements is the kernel's own affair. All floats are f32. With a page table as a last input, the state is a pool with
// one page for each sequence: see pages.h.

#include "compiler/graph/infer.h"
#include "compiler/graph/reference.h"

namespace rlxc {

// y[t] = the sum over j of weights[j] * x[t - (taps - 1) + j], for each channel by itself.
//   x [..., steps, channels], weights [taps, channels], state [..., taps - 1, channels]
struct CausalConvInputs {
  enum Input : uint8_t { kSteps, kWeights, kState, kPosition, kTable };
  static constexpr int64_t kMostTaps = 16;
};

// Linear attention with a memory S that forgets, and that corrects what it holds for each key. A step does
//   S *= decay;  S += outer(key, rate * (value - key @ S));  y = query @ S
//   queries and keys [..., steps, K], values [..., steps, V], decays and rates [..., steps, 1], state [..., K, V]
// Leading axes broadcast to those of the state.
struct DeltaRuleInputs {
  enum Input : uint8_t { kQueries, kKeys, kValues, kDecays, kRates, kState, kPosition, kTable };
  static constexpr int64_t kMostKeyFeatures = 256;
};

Infer infer_causal_conv, infer_delta_rule;
Reference eval_causal_conv, eval_delta_rule;  // From zeros, as the evaluator has no earlier run.

}  // namespace rlxc
