#include "compiler/driver/package.h"

#include <unordered_map>

#include "compiler/driver/placement.h"
#include "compiler/graph/text_form.h"

namespace rlxc {
namespace {

void add_results_of_init(const Compilation& compilation, const Device& host, std::vector<Arrays>& by_rank) {
  const Executable init = compilation.generate(compilation.backend().target(host.archs().at(0)), Entries::Init);
  for (Arrays& arrays : by_rank) {
    const Model initialised(init, arrays, host);
    for (const Executable::Dispatch& step : init.init) {
      for (const int id : step.results) {
        const Executable::Value& value = init.values[id];
        arrays[value.name] = {value.type.dtype, value.type.shape.evaluate({}), initialised.constants()[id].bytes()};
      }
    }
  }
}

bool runs_init_now(const std::vector<PackagePart>& parts, const Device& host) {
  return parts.size() == 1 && parts[0].compilation->backend().name == host.target();
}

// Generates one entry point for one architecture after another. A kernel that two have in common is emitted once, and
// its code stays with the first.
class ArchGenerator {
 public:
  ArchGenerator(const Compilation& compilation, Entries entries) : compilation_(compilation), entries_(entries) {}

  Executable generate(const std::string& arch) {
    Executable executable =
        compilation_.generate(compilation_.backend().target(arch), entries_, KernelForm::Code, &emitted_);
    for (int number = 0; Executable::Kernel & kernel : executable.kernels) {
      const Executable::Sibling& owner =
          owners_.try_emplace(kernel.code, Executable::Sibling{arch, number++}).first->second;
      if (owner.arch == arch) continue;
      kernel.code_of = owner;
      kernel.code.clear();
    }
    return executable;
  }

 private:
  const Compilation& compilation_;
  Entries entries_;
  EmittedKernels emitted_;
  std::unordered_map<std::string, Executable::Sibling> owners_;  // By their code.
};

std::string find_or_add_tensor(Package& package, const Array& array) {
  for (const TensorEntry& tensor : package.tensors) {
    const bool has_type = tensor.shape == array.shape && tensor.scheme == to_string(array.dtype);
    if (has_type && (tensor.stored.data() == array.data.data() || tensor.stored.view() == array.data.view())) {
      return tensor.name;
    }
  }
  std::string name = fmt::format("{}{}", Model::kAlternativePrefix, package.tensors.size());
  package.tensors.add(TensorEntry::of(name, array));
  return name;
}

using SidecarId = std::function<std::string(std::string_view target, std::string_view arch)>;

void add_executables(Package& package, const SidecarId& id, const std::vector<PackagePart>& parts,
                     const Arrays& defaults, const Device& host) {
  for (const auto& [compilation, archs, entry] : parts) {
    const Backend& backend = compilation->backend();
    std::vector<Arrays> available = {compilation->weights()};
    if (runs_init_now(parts, host)) add_results_of_init(*compilation, host, available);
    ArchGenerator generator(*compilation, runs_init_now(parts, host) ? Entries::Main : Entries::Both);
    for (const std::string& arch : archs) {
      Executable executable = generator.generate(arch);
      for (Executable::Value& value : executable.values) {
        if (value.storage == Executable::Storage::Weight)
          value.name = find_or_add_tensor(package, available[0].at(value.name));
      }
      for (auto& [name, type, tensor] : executable.input_presumptions.optional) {
        if (defaults.contains(name)) tensor = find_or_add_tensor(package, defaults.at(name));
      }
      package.sidecars.add({Entry::of(id(backend.name, arch), Blob::copy(serialize(executable)))});
    }
  }
}

}  // namespace

Package make_package(const std::vector<PackagePart>& parts, const Device& host, Blobs sidecars,
                     const std::vector<Arrays>& other_ranks) {
  std::vector<Arrays> tensors(1 + other_ranks.size());
  sidecars[std::string(Model::kGraphSidecar)] =
      Blob::copy(to_text(parts.at(0).compilation->graph(), WeightText::Omitted));
  for (const auto& [compilation, archs, entry] : parts) {
    const Backend& backend = compilation->backend();
    std::vector<Arrays> available = {compilation->weights()};
    for (const Arrays& own : other_ranks) available.emplace_back(own).merge(compilation->weights());
    if (runs_init_now(parts, host)) add_results_of_init(*compilation, host, available);
    ArchGenerator generator(*compilation, runs_init_now(parts, host) ? Entries::Main : Entries::Both);
    for (const std::string& arch : archs) {
      const Executable executable = generator.generate(arch);
      sidecars[Model::sidecar_id(backend.name, arch, entry)] = Blob::copy(serialize(executable));
      for (const Executable::Value& value : executable.values) {
        if (value.storage != Executable::Storage::Weight) continue;
        for (size_t rank = 0; rank < tensors.size(); ++rank) tensors[rank][value.name] = available[rank].at(value.name);
      }
    }
  }
  Package package{.manifest = {.producer = "rlxc " RLXC_VERSION,
                               .features = {"rlxc_executable"},
                               .extensions = R"({"rlxc":{"version":1}})"}};
  for (const auto& [id, bytes] : sidecars) package.sidecars.add({Entry::of(id, bytes)});
  add_tensors(package, tensors);
  return package;
}

void add_alternative(Package& package, const Dropped& dropped, const std::vector<PackagePart>& parts,
                     const Arrays& defaults, const Device& host) {
  const auto id = [&](auto target, auto arch) { return Model::alternative_id(target, arch, dropped); };
  add_executables(package, id, parts, defaults, host);
}

void add_encoder(Package& package, const std::vector<PackagePart>& parts, const Device& host) {
  const auto id = [](auto target, auto arch) { return Model::sidecar_id(target, arch, kEncoderEntry); };
  add_executables(package, id, parts, {}, host);
}

}  // namespace rlxc
