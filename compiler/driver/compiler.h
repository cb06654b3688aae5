#pragma once

#include "backends/choice/load_model.h"
#include "compiler/driver/compile.h"

namespace rlxc {

// One graph, compiled through the cache as the options say: for a device at hand, or into a package.
class Compiler {
 public:
  Compiler(Graph graph, TargetOptions options, Precision precision);

  ModelSource source();  // Valid while this is.
  Package package();

  // The targets asked for, and the CPU to fall back on. `auto` stands for that of this machine's best device.
  std::vector<std::string> targets() const;
  std::vector<std::string> archs(const Compilation& compilation) const;
  const Compilation& compilation_for(const std::string& target);
  const ExecutableCache& cache() const { return cache_; }

  void check_output(const std::string& path, const std::string& model) const;  // Writing there must lose no input.

 private:
  Graph graph_;
  TargetOptions options_;
  Precision precision_;
  ExecutableCache cache_;
  std::map<std::string, Compilation> compilations_;
};

Precision parse_precision(std::string_view name);  // With none, the model's own.

}  // namespace rlxc
