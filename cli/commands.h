#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/base/dim.h"

namespace rlxc::cli {

struct Options {
  std::string model, output;
  std::vector<std::string> targets = {"auto"}, archs;
  std::map<std::string, Range> dims;
  std::string emit, trace;
  std::vector<std::pair<std::string, std::string>> inputs;  // Names and .npy files.
  std::vector<std::string> input_archives;
  int threads = 0, device = 0, runs = 0;
  bool json = false, no_fallback = false;
};

void compile(const Options& options);
void run(const Options& options);
void bench(const Options& options);
void devices(const Options& options);

}  // namespace rlxc::cli
