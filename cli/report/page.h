#pragma once

// The page of `bench --report`. It is HTML and SVG alone, with no script and no link to anything outside it.

#include "cli/common/output.h"

namespace rlxc::cli {

// The fastest that a device computes and moves bytes.
struct Ceilings {
  double gflops = 0, gbps = 0;
};

struct Benchmark {
  std::string model;
  const Json& results;  // As `bench --json` prints them.
  const Executable& executable;
  Bindings bindings;
  const Arrays& inputs;
  std::map<std::string, std::string> sources;  // Kernels' code as text, by name, where it is known.
  std::optional<Ceilings> ceilings;
};

std::string report_page(const Benchmark& benchmark);

}  // namespace rlxc::cli
