#include "cli/rlxc/compiler_commands.h"

int main(int argc, char** argv) { return rlxc::cli::run_with_compiler(argc, argv); }
