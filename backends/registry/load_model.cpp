#include "backends/registry/load_model.h"

#include <algorithm>

#include "backends/registry/devices.h"
#include "runtime/session/world.h"

namespace rlxc {
namespace {

bool has(const std::vector<std::string>& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

Loaded load_on(std::unique_ptr<Device> device, const ModelSource& source, const TargetOptions& options) {
  const std::vector<std::string> runnable = device->archs(), asked = options.archs_for(device->target());
  const auto best = std::ranges::find_first_of(runnable, asked);
  Model model = source.load(*device, asked.empty() || has(asked, "native") ? ""
                                     : best != runnable.end()              ? *best
                                                                           : asked[0]);
  return {std::move(device), std::move(model), World::current().size > 1 && source.checksum ? source.checksum() : 0};
}

// The index has the checksums, so no weight is read. The code may differ, since ranks may have other architectures.
uint64_t checksum_of(const Package& package) {
  const auto line = [](const Entry& entry) {
    return entry.name + ' ' + (entry.checksum ? *entry.checksum : std::to_string(checksum(entry.stored.view()))) + '\n';
  };
  std::string lines = join(package.tensors, "", line);
  for (const SidecarEntry& sidecar : package.sidecars) lines += Model::is_executable(sidecar) ? "" : line(sidecar);
  return checksum(lines);
}

}  // namespace

ModelSource ModelSource::of(const Package& package, std::string_view entry) {
  ModelSource source{.load = [package, entry = std::string(entry)](const Device& device, std::string_view arch) {
    return Model::from_package(package, device, arch, entry);
  }};
  source.checksum = [package] { return checksum_of(package); };
  std::ranges::copy_if(kTargets, std::back_inserter(source.compiled_for),
                       [&](const std::string& target) { return !Model::archs_in(package, target).empty(); });
  if (source.compiled_for.empty()) source.compiled_for = {"cpu"};  // Loading then says what the package lacks.
  return source;
}

Loaded load_model(const ModelSource& source, const TargetOptions& options) {
  const std::vector<std::string>& served = source.compiled_for.empty() ? kTargets : source.compiled_for;
  const bool is_auto = has(options.targets, "auto");
  // A missing GPU goes without saying only where nothing spoke of one, or the CPU was asked for too.
  const bool expects_gpu = is_auto ? !source.compiled_for.empty() : !has(options.targets, "cpu");
  std::optional<DeviceError> failure;
  for (const std::string& target : is_auto ? served : options.targets) {
    if (target == "cpu") break;
    bool was_there = false;
    try {
      std::unique_ptr<Device> device = open_device(target, options.device, options.for_device(), !is_auto);
      was_there = true;
      if (has(served, target)) return load_on(std::move(device), source, options);
      throw DeviceError(Error("the package holds no code for it").fix("compile the model with --target={}", target));
    } catch (const DeviceError& error) {
      if (!failure && (expects_gpu || was_there)) failure.emplace(error.within("cannot run on {}", target));
    }
  }
  if (failure && (options.no_fallback || !has(served, "cpu"))) throw DeviceError(*failure);
  if (failure) options.warn(fmt::format("{}; using the CPU", failure->cause()));
  return load_on(open_device("cpu", failure ? std::nullopt : options.device, options.for_device()), source, options);
}

}  // namespace rlxc
