#pragma once

#include "compiler/check/slack.h"
#include "compiler/driver/compile.h"
#include "runtime/base/difference.h"

namespace rlxc {

struct Mismatch {
  std::string kernel;
  std::vector<std::string> sources;
  Difference difference;
  Graph graph;    // Its work alone,
  Arrays inputs;  // on what it was given.
};

// Runs `executable`, made from `compiled`, a dispatch at a time, and returns the first with a result that the evaluator
// does not get from the same operands. A kernel whose result has a layout of its own is judged with the kernel that
// reads it.
std::optional<Mismatch> find_first_mismatch(const Compilation& compiled, const Executable& executable,
                                            const Device& device, const Arrays& inputs, const Bindings& bindings,
                                            const Arithmetic& arithmetic, double tolerance);

}  // namespace rlxc
