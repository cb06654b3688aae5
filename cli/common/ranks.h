#pragma once

// The commands that run a model, as one rank of a job that `mpirun` or Slurm started. Alone, a process needs no MPI.

#include "cli/common/commands.h"

namespace rlxc::cli {

// If there is a job. It changes the options so that only rank 0 prints and writes, and ranks share their CPUs.
void join_job(Options& options);
void leave_job();

// Prints the error, and ends the whole job if there is one. Returns `status`.
int report_failure(const std::string& message, int status);

// Ranks that differ in these would wait for each other for ever, or put together numbers that do not belong.
void check_ranks_agree(const Executable& executable);
void check_ranks_agree(const Arrays& inputs);
void check_ranks_agree(std::string_view what, std::string_view own);

}  // namespace rlxc::cli
