#include <algorithm>
#include <filesystem>

#include "cli/commands.h"

namespace rlxc::cli {

Loaded open_model(const Options& options, const CompilerCommands* compiler, CacheOutcome& cache) {
  std::error_code absent;
  for (const std::string& path : {options.output, options.trace, options.report}) {
    if (std::filesystem::equivalent(path, options.model, absent) ||
        std::filesystem::equivalent(path, options.weights, absent)) {
      throw Error("'{}' is the model", path).fix("write to another file");
    }
  }

  const Package package = is_package(options.model) ? open_package(options.model) : Package();
  if (!Model::is_compiled(package)) {
    if (compiler) return compiler->compile_and_load(options, cache);
    throw Error("'{}' is not a compiled package, and rlxc-run has no compiler", options.model)
        .fix("make one with `rlxc MODEL -o OUT.rlxp`");
  }
  if (!options.weights.empty() || !options.rlx_dialect.empty() || !options.quantize.empty()) {
    throw Error("a compiled package brings its own weights").fix("leave out --weights, --quantize and --rlx-dialect");
  }
  if (!options.kernels.empty()) throw Error("a compiled package brings its own kernels").fix("leave out --kernel");
  Loaded loaded = load_model(ModelSource::of(package, options.entry), options);
  for (const auto& [name, range] : options.dims) {
    if (std::ranges::count(loaded.model.executable().symbols, name, &Symbol::name) > 0) continue;
    throw Error("the package has no symbolic extent '{}'", name).fix("leave out that --dim");
  }
  return loaded;
}

}  // namespace rlxc::cli
