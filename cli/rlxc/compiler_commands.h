#pragma once

namespace rlxc::cli {

// The `rlxc` command, which is both a program and part of the Python module. Returns the exit status.
int run_with_compiler(int argc, char** argv);

}  // namespace rlxc::cli
