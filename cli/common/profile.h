#pragma once

#include "cli/common/output.h"
#include "runtime/session/context.h"

namespace rlxc::cli {

double median(std::vector<double> values);
double percentile(std::vector<double> values, int percent);  // The least that so many do not exceed.

// Each dispatch's time in some runs of one shape.
class Profile {
 public:
  Profile(const Executable& executable, Context& context, const Arrays& inputs, int runs);

  Json kernels() const;  // Slowest first, each summed over its dispatches.
  std::string table() const;
  void write_trace(const std::string& path) const;  // Of the last run, in Chrome's trace event format.

 private:
  std::string kernel_name(size_t step) const;

  const Executable& executable_;
  std::vector<Context::Work> work_;
  Bindings bindings_;
  std::vector<std::vector<Interval>> runs_;
};

}  // namespace rlxc::cli
