#pragma once

// Random graphs, run on a target and compared with the evaluator.

#include "compiler/driver/compile.h"

namespace rlxc::trials {

struct Run {
  Bindings bindings;
  Arrays inputs;
};

// One graph, compiled once and run at a few shapes. Its nodes are not folded, so that folding is tested too.
struct Trial {
  Graph graph;
  std::vector<Run> runs;
  Precision precision = Precision::Model;
};

Trial random_trial(uint64_t seed);

// Output elements, by the error allowed them as a part of the larger of 1 and their size.
struct Tally {
  int64_t exact = 0;
  int64_t tight = 0;       // Up to 1e-4.
  int64_t coarse = 0;      // Up to 1/16: 16-bit floats, and cancellation.
  int64_t uncompared = 0;  // More, or any: rounding decides a floor or a comparison, or a value overflows on the way.
};

struct Fault {
  bool is_wrong_value;  // Else compiling or running failed.
  std::string text;
};

// The outputs of each run.
using Runner = std::function<std::vector<std::vector<Array>>(const Trial&)>;

// In memory that is full of NaN and fenced with guard bytes.
Runner runner_on(const Device& device, const Target& target);

std::optional<Fault> find_fault(const Trial& trial, const Runner& runner, Tally& tally);

// A trial with a fault of the same kind, from which nothing more can be taken.
Trial shrink(Trial trial, const Runner& runner);

// The graph's text, with the runs as comments.
std::string to_string(const Trial& trial);

}  // namespace rlxc::trials
