#pragma once

#include "backends/registry/load_model.h"
#include "compiler/driver/compile.h"
#include "compiler/driver/load.h"

namespace rlxc {

// One model, compiled through the cache as the options say: for a device at hand, or into a package.
class Compiler {
 public:
  Compiler(const std::string& path, const LoadOptions& load, TargetOptions options, Precision precision);
  Compiler(Graph graph, std::string path, TargetOptions options, Precision precision);  // `path` may be empty.

  const Graph& graph(std::string_view entry = kMainEntry) const {
    return entry == kMainEntry ? graph_ : entry == kEncoderEntry ? *graph_.encoder : *graph_.backward;
  }
  using Loader = std::function<Model(Executable, const Arrays& weights, const Device&)>;  // For Model's constructor.
  ModelSource source(std::string_view entry = kMainEntry, const Loader& loader = {});     // Valid while this is.
  Package write(const std::string& path);
  Compiler alternative(const Dropped& dropped) const;  // For the same model without those presumptions.

  // The targets asked for, and the CPU to fall back on. `auto` stands for that of this machine's best device.
  std::vector<std::string> targets() const;
  std::vector<std::string> archs(const Compilation& compilation) const;
  // The first call for a target settles its precision: by `arch`, or else by the architectures of a package.
  const Compilation& compilation_for(const std::string& target, std::string_view entry = kMainEntry,
                                     const std::string& arch = {});
  const ExecutableCache& cache() const { return cache_; }
  std::string tuning_path() const;  // Empty if no records are kept.

  void check_output(const std::string& path) const;  // Writing there must lose no input.

 private:
  const TuningRecords& records();
  Precision usable_precision(const Backend& backend, const std::string& arch);
  void add_alternatives(Package& package, const Device& host);
  std::vector<Arrays> weights_of_other_ranks() const;

  std::string path_;
  LoadOptions load_;
  Graph graph_;
  TargetOptions options_;
  Precision precision_;
  std::map<std::string, Precision> usable_;  // By target.
  ExecutableCache cache_;
  std::optional<TuningRecords> records_;
  std::map<std::pair<std::string, std::string>, Compilation> compilations_;  // By target and entry point.
};

Precision parse_precision(std::string_view name);  // With none, the model's own.

}  // namespace rlxc
