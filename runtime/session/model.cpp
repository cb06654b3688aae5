#include "runtime/session/model.h"

#include <algorithm>

namespace rlxc {

Model::Model(Executable executable, const Arrays& weights, const Device& device) : executable_(std::move(executable)) {
  const std::vector<std::string> archs = device.archs();
  if (executable_.target != device.target() || std::ranges::count(archs, executable_.arch) == 0) {
    throw DeviceError(Error("this {} runs {}, not {}", device.target(), join(archs), executable_.arch)
                          .fix("leave out --arch, or name one that it runs"));
  }
  module_ = device.load(executable_.kernels);
  for (const Executable::Value& value : executable_.values) {
    Blob& bytes = constants_.emplace_back();
    if (value.storage == Executable::Storage::Derived) bytes = Blob::allocate(value.type.bytes().evaluate({}));
    if (value.storage != Executable::Storage::Weight) continue;
    const auto weight = weights.find(value.name);
    if (weight == weights.end() || weight->second.type() != value.type) {
      throw Error("there is no weight '{}' of type {}", value.name, value.type).fix("compile from the original model");
    }
    bytes = weight->second.data;
  }
  const Bindings no_symbols;
  std::vector<Launch> launches;
  for (const Executable::Dispatch& dispatch : executable_.init) {
    const Executable::Variant& variant = choose_variant(dispatch, no_symbols);
    Launch& launch = launches.emplace_back(make_launch(variant, no_symbols));
    for (size_t i = 0; i < launch.buffers.size(); ++i) launch.buffers[i] = constants_[variant.buffers[i]].data();
  }
  module_->run(launches, {});
}

std::string Model::sidecar_id(std::string_view target, std::string_view arch) {
  return fmt::format("rlxc.executable.{}.{}", target, arch);
}

Model Model::from_package(const Package& package, const Device& device, std::string_view arch) {
  const std::vector<std::string> wanted = arch.empty() ? device.archs() : std::vector{std::string(arch)};
  for (const std::string& candidate : wanted) {
    const auto sidecar = package.sidecars.find(sidecar_id(device.target(), candidate));
    if (sidecar != package.sidecars.end()) return {deserialize_executable(sidecar->second), package.tensors, device};
  }
  const std::string prefix = sidecar_id(device.target(), "");
  std::vector<std::string> present;
  for (const auto& [id, bytes] : package.sidecars) {
    if (id.starts_with(prefix)) present.push_back(id.substr(prefix.size()));
  }
  if (present.empty()) {
    throw Error("the package holds no {} code from rlxc", device.target())
        .fix("make one with `rlxc --target={} MODEL -o OUT.rlxp`", device.target());
  }
  throw DeviceError(Error("the package has code for {}, but none for {}", join(present), join(wanted, " or "))
                        .fix("compile the model again without --arch"));
}

const Executable::Variant& choose_variant(const Executable::Dispatch& dispatch, const Bindings& bindings) {
  return *std::ranges::find_if(dispatch.variants, [&](auto& variant) { return variant.guard.evaluate(bindings) == 0; });
}

Launch make_launch(const Executable::Variant& variant, const Bindings& bindings) {
  return {variant.kernel, variant.grid.evaluate(bindings), std::vector<std::byte*>(variant.buffers.size()),
          variant.scalars.evaluate(bindings)};
}

}  // namespace rlxc
