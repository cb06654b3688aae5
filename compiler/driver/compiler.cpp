#include "compiler/driver/compiler.h"

#include <algorithm>
#include <filesystem>

#include "backends/registry/devices.h"
#include "compiler/driver/package.h"
#include "compiler/driver/placement.h"
#include "compiler/graph/alternatives.h"
#include "compiler/graph/text_form.h"
#include "runtime/base/thread_pool.h"
#include "runtime/package/write.h"

namespace rlxc {
namespace {

constexpr int kMostPackedAlternatives = 15;
constexpr std::string_view kPrecisionNames[] = {"", "f32", "tf32", "f16", "bf16"};

// A GPU gains from 16-bit activations even without matrix units for them.
bool gains_from(Precision precision, const Target& target) {
  if (precision == Precision::TF32) return std::ranges::count(target.matrices, DType::F32, &MatrixShape::dtype) > 0;
  return precision < Precision::TF32 || target.is_simt() || (precision == Precision::BF16 && target.has_bf16_dot);
}

std::string resolve_native(const Backend& backend, const std::string& arch) {
  return arch == "native" ? backend.best_of(open_device(backend.name)->archs()) : arch;
}

Graph import_alternative(const Alternatives& alternatives, const FileWatch& files, const Dropped& dropped) {
  Graph graph;
  files.during([&] { graph = alternatives.import(dropped); });
  graph.files = files;
  return graph;
}

// The alternatives that a run may go on to from this one.
std::vector<Dropped> successors(const Graph& graph, const Dropped& dropped) {
  if (!graph.alternatives) return {};
  std::vector<Dropped> all;
  const auto add = [&](const std::string& name) { all.emplace_back(dropped).insert(name); };
  if (graph.alternatives->inputs.doubtful_extent) add(kUsualExtents);
  if (!graph.alternatives->inputs.optional.empty()) add(kUsualDefaults);
  for (const Requirement& requirement : graph.requirements) {
    if (requirement.presumption) add(*requirement.presumption);
  }
  return all;
}

std::string automatic_target() {
  for (const std::string& target : kTargets) {
    try {
      return open_device(target, {}, {}, false)->target();
    } catch (const DeviceError&) {
      continue;
    }
  }
  return "cpu";
}

LoadOptions with_precision(LoadOptions options, Precision precision) {
  options.keeps_f32 = precision == Precision::F32;
  return options;
}

uint64_t checksum_of(const Graph& graph) {
  std::vector<Blob> parts = {Blob::copy(to_text(graph, WeightText::Omitted))};
  for (const auto& [name, weight] : graph.weights) parts.push_back(weight.array.data);
  for (const auto& [name, bytes] : graph.sidecars) parts.push_back(bytes);
  std::vector<uint64_t> sums(parts.size());
  in_parallel(parts.size(), [&](size_t i) {
    sums[i] = checksum(parts[i].view());
    parts[i].release_pages();
  });
  return checksum(join(sums));
}

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

}  // namespace

Precision parse_precision(std::string_view name) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  if (found == std::end(kPrecisionNames))
    throw Error("{} is not a precision", quote(name)).fix("use f32, tf32, f16 or bf16");
  return static_cast<Precision>(found - kPrecisionNames);
}

Compiler::Compiler(const std::string& path, const LoadOptions& load, TargetOptions options, Precision precision)
    : Compiler(load_graph(path, with_precision(load, precision)), path, std::move(options), precision) {
  load_ = with_precision(load, precision);
}

Compiler::Compiler(Graph graph, std::string path, TargetOptions options, Precision precision)
    : path_(std::move(path)),
      graph_(std::move(graph)),
      options_(std::move(options)),
      precision_(precision),
      cache_(options_.for_device().cache) {}

std::string Compiler::tuning_path() const {
  const DiskCache cache = options_.for_device().cache;
  return !options_.tuning.empty() || cache.folder.empty() ? options_.tuning : cache.own_path("tuning", ".json");
}

// Those in the cache only make code quicker, so they stop no compile. A user who has none takes those of another.
const TuningRecords& Compiler::records() {
  if (records_) return *records_;
  const std::filesystem::path own = tuning_path();
  if (!options_.tuning.empty() || own.empty()) return records_.emplace(read_tuning_records(own));
  try {
    std::error_code absent;
    return records_.emplace(
        read_tuning_records(std::filesystem::exists(own, absent) ? own : own.parent_path() / "tuning.json"));
  } catch (const Error& error) {
    options_.warn(
        fmt::format("tuning records are not used: {}; `rlxc cache clear` removes damaged ones", error.cause()));
    return records_.emplace();
  }
}

// Where a narrower type would lose digits and gain nothing, the model keeps its own.
Precision Compiler::usable_precision(const Backend& backend, const std::string& arch) {
  if (precision_ < Precision::TF32) return precision_;
  if (usable_.contains(backend.name)) return usable_[backend.name];
  std::vector<std::string> archs = arch.empty() ? options_.archs_for(backend.name) : std::vector{arch};
  if (archs.empty()) archs = backend.portable_archs({.half_products = true, .bf16_products = true});
  const auto gains = [&](const std::string& each) {
    return gains_from(precision_, backend.target(resolve_native(backend, each)));
  };
  if (std::ranges::any_of(archs, gains)) return usable_[backend.name] = precision_;
  // The CPU's code in a package for a GPU is only a fallback.
  if (!arch.empty() || backend.name == targets().front()) {
    options_.warn(fmt::format("{} has no {} products, so the model keeps its own precision",
                              arch.empty() ? backend.name : backend.name + " " + arch,
                              kPrecisionNames[static_cast<int>(precision_)]));
  }
  return usable_[backend.name] = Precision::Model;
}

const Compilation& Compiler::compilation_for(const std::string& target, std::string_view entry,
                                             const std::string& arch) {
  const std::pair key(target, std::string(entry));
  if (const auto known = compilations_.find(key); known != compilations_.end()) return known->second;
  const Backend& backend = find_backend(target);
  return compilations_
      .try_emplace(key, graph(entry), backend, usable_precision(backend, arch), cache_.is_on() ? &cache_ : nullptr,
                   records())
      .first->second;
}

ModelSource Compiler::source(std::string_view entry, const Loader& loader) {
  ModelSource source{.load = [this, entry = std::string(entry), loader](const Device& device, std::string_view arch) {
    const Backend& backend = find_backend(device.target());
    const Target target = backend.target(arch.empty() ? backend.best_of(device.archs()) : std::string(arch));
    const Compilation& compilation = compilation_for(backend.name, entry, target.arch);
    Model model = loader ? loader(compilation.generate(target), compilation.weights(), device)
                         : Model(compilation.generate(target), compilation.weights(), device);
    model.sidecars = graph_.sidecars;
    if (graph_.alternatives) {
      model.defaults = graph_.alternatives->defaults;
      model.make_alternative = [alternatives = graph_.alternatives, files = graph_.files, options = options_,
                                precision = compilation.precision(), &device,
                                arch = target.arch](const Dropped& dropped) {
        return Compiler(import_alternative(*alternatives, files, dropped), "", options, precision)
            .source()
            .load(device, arch);
      };
    }
    if (graph_.encoder) {
      const Compilation& encoder = compilation_for(device.target(), kEncoderEntry);
      model.encoder = std::make_unique<Model>(encoder.generate(target), encoder.weights(), device);
    }
    if (graph_.backward) model.sources = compilation.weights();
    return model;
  }};
  source.checksum = [this] {
    if (load_.ranks == 1) return checksum_of(graph_);
    LoadOptions whole = load_;  // As its files have it, which takes no copying.
    whole.ranks = 1;
    whole.rank = 0;
    whole.quantize = "";
    whole.warn = [](const std::string&) {};
    return checksum(fmt::format("{} {}", checksum_of(load_graph(path_, whole)), load_.quantize));
  };
  return source;
}

Compiler Compiler::alternative(const Dropped& dropped) const {
  Compiler other(import_alternative(*graph_.alternatives, graph_.files, dropped), path_, options_, precision_);
  other.usable_ = usable_;
  return other;
}

// Those that drop the fewest presumptions come first.
void Compiler::add_alternatives(Package& package, const Device& host) {
  std::vector<Dropped> pending = successors(graph_, {});
  std::set<Dropped> tried;
  for (size_t next = 0; next < pending.size() && std::ssize(tried) < kMostPackedAlternatives; ++next) {
    const Dropped dropped = pending[next];
    if (!tried.insert(dropped).second) continue;
    try {
      Compiler other = alternative(dropped);
      std::vector<PackagePart> parts;
      for (const std::string& target : targets()) {
        parts.push_back({&other.compilation_for(target), archs(compilation_for(target))});
      }
      add_alternative(package, dropped, parts,
                      other.graph_.alternatives ? other.graph_.alternatives->defaults : Arrays(), host);
      std::ranges::move(successors(other.graph_, dropped), std::back_inserter(pending));
    } catch (const Error&) {
      graph_.files.check();  // Otherwise the model is not valid that way, as when what follows needs the usual rank.
    }
  }
}

std::vector<std::string> Compiler::targets() const {
  std::vector<std::string> targets;
  for (const std::string& target : options_.targets) add_once(targets, target == "auto" ? automatic_target() : target);
  if (!options_.no_fallback) add_once(targets, "cpu");
  return targets;
}

std::vector<std::string> Compiler::archs(const Compilation& compilation) const {
  const Backend& backend = compilation.backend();
  const std::vector<std::string> asked = options_.archs_for(backend.name);
  std::vector<std::string> archs;
  for (const std::string& arch : asked.empty() ? compilation.portable_archs() : asked) {
    add_once(archs, resolve_native(backend, arch));
  }
  return archs;
}

std::vector<Arrays> Compiler::weights_of_other_ranks() const {
  std::vector<Arrays> by_rank;
  LoadOptions load = load_;
  load.warn = [](const std::string&) {};  // The first reading has given them.
  for (load.rank = 1; load.rank < load.ranks; ++load.rank) {
    const Graph graph = load_graph(path_, load);
    Arrays& arrays = by_rank.emplace_back();
    for (const auto& [name, weight] : graph.weights) arrays[name] = weight.array;
  }
  return by_rank;
}

Package Compiler::write(const std::string& path) {
  check_output(path);
  std::vector<PackagePart> parts;
  for (const std::string& target : targets()) {
    parts.push_back({&compilation_for(target), archs(compilation_for(target))});
    if (!graph_.backward) continue;
    parts.push_back({&compilation_for(target, kBackwardEntry), parts.back().archs, kBackwardEntry});
  }
  const std::unique_ptr<Device> host = open_device("cpu", {}, {options_.threads});
  Package package = make_package(parts, *host, graph_.sidecars, weights_of_other_ranks());
  add_alternatives(package, *host);
  if (graph_.encoder) {
    for (PackagePart& part : parts)
      part.compilation = &compilation_for(part.compilation->backend().name, kEncoderEntry);
    add_encoder(package, parts, *host);
  }
  if (load_.ranks > 1) package.placement = tensor_parallel_placement(graph_, load_.ranks);
  package.manifest.name = std::filesystem::path(path_).stem();
  write_package(package, path);
  return package;
}

void Compiler::check_output(const std::string& path) const {
  std::set<std::string> sources = {path_, load_.weights, tuning_path()};
  sources.insert(load_.kernel_paths.begin(), load_.kernel_paths.end());
  for (const auto& [name, weight] : graph_.weights) sources.insert(weight.file);
  refuse_to_overwrite(path, sources);
  graph_.files.refuse_to_overwrite(path);
}

}  // namespace rlxc
