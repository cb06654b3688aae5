#include "cli/common/commands.h"

int main(int argc, char** argv) { return rlxc::cli::run_command_line(argc, argv, nullptr); }
