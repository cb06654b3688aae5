#pragma once

#include "runtime/session/recipe.h"

namespace rlxc {

// What all runs of an executable have in common, worked out once so that a new shape costs little. Ports are the inputs
// and then the outputs.
struct Outline {
  static constexpr int kNone = -1;

  struct Value {
    Formula bytes;
    int home = kNone;  // A context's region that holds it, unless it is a constant.
    int port = kNone;  // It lies in that port's memory instead, whenever the port is bound in place.
  };

  struct Port {
    int value = 0;
    std::vector<Formula> extents = {};  // Of an output.
    bool is_read_last = false;          // For an input: whether it is still needed while the outputs are copied out.
  };

  struct Comparison {
    Formula left, right;
    bool is_equality;
  };

  struct Check {
    size_t number;  // Among the executable's.
    Formula limit;
  };

  struct Stage {
    std::vector<Recipe> steps;
    std::vector<Comparison> requirements;
    std::vector<Check> checks;
    std::vector<Executable::Control::Move> moves;  // Those that take a copy. The others' sources share their home.
    std::vector<int> outputs;                      // The values that it writes, and that may lie in a port's memory.
    std::vector<int> symbols, ports;               // All that its job depends on.

    // Of the control that ends it.
    Formula count = {};
    std::vector<int> set_symbols;
    std::vector<Formula> extents;
  };

  explicit Outline(const Executable& executable);  // It must outlive this, but may be moved.

  Formulas formulas;
  std::vector<Value> values;
  std::vector<Port> ports;
  std::vector<Stage> stages;
  std::vector<Recipe> samplers;  // By SamplingMethod.

  // The homes are the arena's slots, with one more for each input; then the state; then the settings.
  size_t slots = 0;
  std::vector<int> state, settings;
  std::vector<int> state_symbols;
};

}  // namespace rlxc
