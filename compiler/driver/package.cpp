#include "compiler/driver/package.h"

#include "compiler/graph/text_form.h"

namespace rlxc {
namespace {

void add_results_of_init(const Compilation& compilation, const Device& host, Arrays& arrays) {
  const Model initialised(compilation.generate(compilation.backend().target(host.archs().at(0)), Entries::Init), arrays,
                          host);
  for (const Executable::Dispatch& step : initialised.executable().init) {
    const Executable::Value& value = initialised.executable().values[step.result];
    arrays[value.name] = {value.type.dtype, value.type.shape.evaluate({}),
                          initialised.constants()[step.result].bytes()};
  }
}

}  // namespace

Package make_package(const std::vector<PackagePart>& parts, const Device& host, Blobs sidecars) {
  Arrays tensors;
  sidecars[std::string(Model::kGraphSidecar)] =
      Blob::copy(to_text(parts.at(0).compilation->graph(), WeightText::Omitted));
  for (const auto& [compilation, archs, entry] : parts) {
    const Backend& backend = compilation->backend();
    const bool runs_init_now = parts.size() == 1 && backend.name == host.target();
    Arrays available = compilation->weights();
    if (runs_init_now) add_results_of_init(*compilation, host, available);
    for (const std::string& arch : archs) {
      const Executable executable =
          compilation->generate(backend.target(arch), runs_init_now ? Entries::Main : Entries::Both);
      sidecars[Model::sidecar_id(backend.name, arch, entry)] = Blob::copy(serialize(executable));
      for (const Executable::Value& value : executable.values) {
        if (value.storage == Executable::Storage::Weight) tensors[value.name] = available.at(value.name);
      }
    }
  }
  Package package{.manifest = {.producer = "rlxc " RLXC_VERSION,
                               .features = {"rlxc_executable"},
                               .extensions = R"({"rlxc":{"version":1}})"}};
  for (const auto& [id, bytes] : sidecars) package.sidecars.add({Entry::of(id, bytes)});
  for (const auto& [name, tensor] : tensors) package.tensors.add(TensorEntry::of(name, tensor));
  return package;
}

}  // namespace rlxc
