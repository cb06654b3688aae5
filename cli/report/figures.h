#pragma once

#include "cli/report/page.h"

namespace rlxc::cli {

// A kernel's row of a benchmark's results.
struct TimedKernel {
  std::string name;
  int rank = 0, calls = 0;  // The slowest has rank 1.
  double ms = 0, share = 0, gflops = 0, gbps = 0;
  std::vector<std::string> sources;

  // Its colour is the same in every figure, and all of them link to its row.
  std::string colour() const { return rank <= kColours ? fmt::format("c{}", rank) : "c0"; }
  std::string anchor() const { return fmt::format("k{}", rank); }

  static constexpr int kColours = 8;
};

// Each is a figure with its caption.
std::string roofline_figure(const std::vector<TimedKernel>& kernels, const std::optional<Ceilings>& given);
std::string memory_figure(const std::vector<TimedKernel>& kernels, const Benchmark& benchmark);

}  // namespace rlxc::cli
