#include "cli/common/package_commands.h"

#include <algorithm>
#include <filesystem>

#include "runtime/base/output_file.h"
#include "runtime/package/write.h"
#include "runtime/session/model.h"

namespace rlxc::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kFailuresShown = 20;

bool lies_within(const std::string& inner, const std::string& outer) {
  std::error_code absent;
  fs::path path = fs::weakly_canonical(fs::absolute(inner, absent), absent);
  for (; path.has_relative_path(); path = path.parent_path()) {
    if (fs::equivalent(path, outer, absent)) return true;
  }
  return false;
}

Package open_for_output(const PackageOptions& options) {
  Package package = open_package(options.package);
  if (lies_within(options.output, options.package) || lies_within(options.package, options.output)) {
    throw Error("writing '{}' would alter the input, '{}'", options.output, options.package)
        .fix("give -o another name");
  }
  return package;
}

Container chosen_container(const PackageOptions& options) {
  if (options.container) return *options.container;
  const Container container = container_for(options.output);
  if (container == Container::Flat && !options.output.ends_with(".rlxp")) {
    throw Error("the name '{}' does not say which container to write", options.output)
        .fix("end it in .rlxp or .zip, name a folder, or pass --container");
  }
  return container;
}

Report write_output(Package package, Container container, const PackageOptions& options) {
  package.toc = options.toc.value_or(package.toc);
  write_package(package, options.output, container);
  package.container = container;
  return describe_written(package, options.output);
}

void check_executable(const Package& package, const SidecarEntry& sidecar) try {
  const Executable executable = Model::read_executable(package, sidecar);
  const bool is_alternative = sidecar.name.starts_with(Model::kAlternativePrefix) &&
                              sidecar.name.ends_with(fmt::format(".{}.{}", executable.target, executable.arch));
  const auto is_entry = [&](std::string_view entry) {
    return sidecar.name == Model::sidecar_id(executable.target, executable.arch, entry);
  };
  if (!is_alternative && !is_entry(kMainEntry) && !is_entry(kBackwardEntry) && !is_entry(kEncoderEntry)) {
    throw damaged_package("it holds code for {} {}", executable.target, executable.arch);
  }
  const int64_t ranks = ranks_of(executable);
  for (const Executable::Value& value : executable.values) {
    if (value.storage != Executable::Storage::Weight) continue;
    for (int rank = 0; rank < ranks; ++rank) {
      const TensorEntry* own = Model::find_weight(package, value.name, rank);
      const TensorEntry& tensor = own ? *own : package.tensors.at(value.name);
      if (tensor.scheme != to_string(value.type.dtype) || Shape::of(tensor.shape) != value.type.shape) {
        throw damaged_package("it needs tensor '{}' to be {}", tensor.name, value.type);
      }
    }
  }
} catch (const Error& error) {
  throw error.within("'{}'", sidecar.name);
}

}  // namespace

Report inspect(const PackageOptions& options) { return describe(open_package(options.package), options.dims); }

Report verify(const PackageOptions& options) {
  const Package package = open_package(options.package);
  std::vector<Error> failures;
  const auto attempt = [&](const auto& check) {
    try {
      check();
    } catch (const Error& error) {
      failures.push_back(error);
    }
  };
  if (package.has_graph()) attempt([&] { package.graph_bytes(); });
  for (const TensorEntry& tensor : package.tensors) attempt([&] { tensor.decode(); });
  for (const SidecarEntry& sidecar : package.sidecars) {
    attempt([&] {
      sidecar.decode();
      if (Model::is_executable(sidecar)) check_executable(package, sidecar);
    });
  }
  if (failures.empty()) return describe_verified(package, options.package);
  const std::span shown(failures.data(), std::min(failures.size(), kFailuresShown));
  throw Error("{}: {} of its entries failed:\n  {}", options.package, failures.size(),
              join(shown, "\n  ", std::mem_fn(&Error::cause)))
      .fix("{}", failures[0].remedy());
}

Report extract(const PackageOptions& options) {
  const Package package = open_for_output(options);
  const Entry* entry = options.entry_is_sidecar ? &package.sidecars.at(options.entry) : nullptr;
  if (!entry) entry = package.tensors.find(options.entry);
  if (!entry) entry = package.sidecars.find(options.entry);
  if (!entry) {
    throw Error("the package has no tensor or sidecar '{}'", options.entry).fix("list them with `rlxc inspect --json`");
  }
  const Blob bytes = entry->decode();
  write_file(options.output, bytes.view());
  return describe_extracted(*entry, bytes.size(), options.output);
}

Report convert(const PackageOptions& options) {
  const Package package = open_for_output(options);
  const Container container = chosen_container(options);
  return write_output(package, container, options);
}

Report tier(const PackageOptions& options) {
  const Package package = open_for_output(options);
  const Container container = chosen_container(options);
  return write_output(with_tiers(package, options.tiers, options.output), container, options);
}

}  // namespace rlxc::cli
