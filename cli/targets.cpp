#include "cli/targets.h"

#include <algorithm>

#include "backends/choice/devices.h"
#include "compiler/driver/compile.h"
#include "compiler/driver/load.h"

namespace rlxc::cli {
namespace {

void warn(const std::string& text) { fmt::print(stderr, "warning: {}\n", text); }

bool has(const std::vector<std::string>& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

// The model file, read once however many devices are tried.
class Source {
 public:
  explicit Source(const Options& options)
      : options_(options), package_(open_compiled(options.model, load_options(options))) {
    if (!package_) graph_ = load_graph(options.model, load_options(options));
  }

  bool is_compiled() const { return package_.has_value(); }
  bool serves(std::string_view target) const { return !package_ || !Model::archs_in(*package_, target).empty(); }

  Model load(const Device& device) const {
    const std::vector<std::string> runnable = device.archs(), asked = archs_for(options_, device.target());
    const auto best = std::ranges::find_first_of(runnable, asked);
    const std::string arch = asked.empty() || has(asked, "native") ? "" : best != runnable.end() ? *best : asked[0];
    if (package_) {
      Model model = Model::from_package(*package_, device, arch);
      for (const auto& [name, range] : options_.dims) {
        if (std::ranges::count(model.executable().symbols, name, &Symbol::name) > 0) continue;
        throw Error("the package has no symbolic extent '{}'", name).fix("leave out that --dim");
      }
      return model;
    }
    const Backend& backend = find_backend(device.target());
    const Compilation compilation(graph_, backend, options_.precision);
    return {compilation.generate(backend.target(arch.empty() ? backend.best_of(runnable) : arch)),
            compilation.weights(), device};
  }

 private:
  const Options& options_;
  std::optional<Package> package_;
  Graph graph_;
};

}  // namespace

DeviceOptions device_options(const Options& options) {
  const std::string folder = options.cache_dir.empty() ? DiskCache::default_folder() : options.cache_dir;
  return {options.threads, {options.no_cache ? "" : folder, warn}};
}

LoadOptions load_options(const Options& options) {
  LoadOptions load{options.dims, options.weights, {}, warn};
  if (!options.rlx_dialect.empty()) load.dialect = options.rlx_dialect == "A" ? rlx::Dialect::A : rlx::Dialect::B;
  return load;
}

std::string target_of_arch(std::string_view arch) {
  if (arch.starts_with("sm_")) return "cuda";
  return arch == "portable" || arch.starts_with("subgroup") ? "vulkan" : "cpu";
}

std::vector<std::string> archs_for(const Options& options, std::string_view target) {
  std::vector<std::string> archs;
  std::ranges::copy_if(options.archs, std::back_inserter(archs),
                       [&](const std::string& arch) { return arch == "native" || target_of_arch(arch) == target; });
  return archs;
}

Loaded load_model(const Options& options) {
  const Source source(options);
  const bool is_auto = has(options.targets, "auto");
  std::vector<std::string> wanted;
  std::ranges::copy_if(is_auto ? kTargets : options.targets, std::back_inserter(wanted),
                       [&](const std::string& target) { return !is_auto || source.serves(target); });
  // Taking the CPU is a fallback, unless it was asked for, or nothing spoke of a GPU.
  const bool cpu_is_welcome =
      is_auto ? !source.is_compiled() || wanted == std::vector<std::string>{"cpu"} : has(wanted, "cpu");
  if (!cpu_is_welcome) std::erase(wanted, "cpu");

  std::optional<DeviceError> failure;
  for (const std::string& target : wanted) try {
      std::unique_ptr<Device> device = open_device(target, options.device, device_options(options), !is_auto);
      if (!source.serves(target) && source.serves("cpu")) {
        throw DeviceError(Error("the package holds no code for it").fix("compile it with --target={}", target));
      }
      Model model = source.load(*device);
      return {std::move(device), std::move(model)};
    } catch (const DeviceError& error) {
      if (target == "cpu") throw;
      if (!failure) failure.emplace(error.within("cannot run on {}", target));
    }
  if (failure && (options.no_fallback || !source.serves("cpu"))) throw *failure;
  if (failure) warn(fmt::format("{}; using the CPU", failure->cause()));
  std::unique_ptr<Device> cpu = open_device("cpu", {}, device_options(options));
  Model model = source.load(*cpu);
  return {std::move(cpu), std::move(model)};
}

}  // namespace rlxc::cli
