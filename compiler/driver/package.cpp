#include "compiler/driver/package.h"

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

}  // namespace

Package make_package(const std::vector<PackagePart>& parts, const Device& host, Blobs sidecars,
                     const std::vector<Arrays>& other_ranks) {
  std::vector<Arrays> tensors(1 + other_ranks.size());
  sidecars[std::string(Model::kGraphSidecar)] =
      Blob::copy(to_text(parts.at(0).compilation->graph(), WeightText::Omitted));
  for (const auto& [compilation, archs, entry] : parts) {
    const Backend& backend = compilation->backend();
    const bool runs_init_now = parts.size() == 1 && backend.name == host.target();
    std::vector<Arrays> available = {compilation->weights()};
    for (const Arrays& own : other_ranks) available.emplace_back(own).merge(compilation->weights());
    if (runs_init_now) add_results_of_init(*compilation, host, available);
    for (const std::string& arch : archs) {
      const Executable executable =
          compilation->generate(backend.target(arch), runs_init_now ? Entries::Main : Entries::Both);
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

}  // namespace rlxc
