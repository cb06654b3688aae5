#pragma once

// What the files of the compiler's commands share.

#include "cli/common/findings.h"
#include "compiler/driver/compiler.h"

namespace rlxc::cli {

// For the model that the options name. Throws if one of their outputs would overwrite it.
Compiler open_compiler(const Options& options);

void tune(const Options& given);
Findings check(const Options& options);

}  // namespace rlxc::cli
