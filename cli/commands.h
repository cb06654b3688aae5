#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/kernel/target.h"
#include "runtime/base/dim.h"

namespace rlxc::cli {

struct Options {
  std::string model, output;
  std::vector<std::string> targets = {"auto"}, archs;
  std::map<std::string, Range> dims;
  std::string emit, trace, cache_dir, weights, rlx_dialect;
  Precision precision = Precision::Model;
  std::vector<std::pair<std::string, std::string>> inputs;  // Names and .npy files.
  std::vector<std::string> input_archives;
  std::optional<int> device;
  int threads = 0, runs = 0;
  bool json = false, no_fallback = false, no_cache = false;
};

void compile(const Options& options);
void run(const Options& options);
void bench(const Options& options);
void devices(const Options& options);

}  // namespace rlxc::cli
