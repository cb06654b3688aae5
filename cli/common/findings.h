#pragma once

// What `check` finds, for a package or for a model.

#include "cli/common/output.h"
#include "runtime/base/difference.h"

namespace rlxc::cli {

// One for each output.
struct Verdict {
  std::string name;
  Difference difference;
  double tolerance;

  bool is_ok() const { return difference.error <= tolerance; }
};

struct Findings {
  Json where;
  std::vector<Verdict> verdicts;
  std::string cause;  // Of a difference, as far as it is known.
  Json wrong_kernel;
};

Json where_it_runs(const Model& model);

// The arrays of --expect for the outputs of these names, or none without it.
std::vector<Array> read_expected(const Options& options, const std::vector<std::string>& names, TensorParser parse);

}  // namespace rlxc::cli
