#pragma once

#include "cli/commands.h"
#include "runtime/base/array.h"
#include "runtime/executable/executable.h"

namespace rlxc::cli {

Arrays read_inputs(const Options& options);

// Makes up the inputs that are missing. docs/cli.md says how.
void add_random_inputs(const Executable& executable, const Options& options, Arrays& inputs);

}  // namespace rlxc::cli
