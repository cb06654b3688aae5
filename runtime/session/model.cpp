#include "runtime/session/model.h"

#include <sys/random.h>

#include <algorithm>

#include "runtime/session/host_collectives.h"
#include "runtime/session/world.h"

namespace rlxc {

namespace {

using Storage = Executable::Storage;

constexpr std::string_view kBackwardPrefix = "rlxc.backward.", kEncoderPrefix = "rlxc.encoder.";
constexpr int64_t kInitBatchBytes = int64_t{32} << 20;

struct InitBatch {
  std::vector<Executable::Dispatch> steps;
  std::vector<int> first_used, last_used;  // Of the values that do not outlive `init`.
  int64_t bytes = 0;
};

std::vector<InitBatch> batch_init(const Executable& executable, const std::vector<bool>& lasts) {
  std::vector<InitBatch> batches;
  std::map<int, size_t> last_batch;
  for (const Executable::Dispatch& step : executable.init) {
    if (batches.empty() || batches.back().bytes >= kInitBatchBytes) batches.emplace_back();
    InitBatch& batch = batches.back();
    batch.steps.push_back(step);
    for (const int id : choose_variant(step, {}).buffers()) {
      if (lasts[id] || !last_batch.insert_or_assign(id, batches.size() - 1).second) continue;
      batch.first_used.push_back(id);
      batch.bytes += executable.values[id].type.bytes().evaluate({});
    }
  }
  for (const auto& [id, batch] : last_batch) batches[batch].last_used.push_back(id);
  return batches;
}

// Only those that it uses, since each may have to be decoded.
Arrays weights_for(const Executable& executable, const Package& package) {
  std::vector<std::string> names;
  std::vector<const TensorEntry*> tensors;
  for (const Executable::Value& value : executable.values) {
    if (value.storage != Storage::Weight) continue;
    const TensorEntry* tensor = Model::find_weight(package, value.name, World::current().rank);
    if (tensor) names.push_back(value.name), tensors.push_back(tensor);
  }
  Arrays weights;
  for (size_t i = 0; const Array& array : decode_tensors(tensors)) weights[names[i++]] = array;
  return weights;
}

// An alternative or an encoder, which shares the tensors of the main executable.
std::optional<Model> load_sidecar(const Package& package, const Device& device, const std::string& id) {
  const SidecarEntry* sidecar = package.sidecars.find(id);
  if (!sidecar) return {};
  const Executable executable = Model::read_executable(package, *sidecar);
  Model model(executable, weights_for(executable, package), device);
  for (const auto& [name, type, tensor] : executable.input_presumptions.optional) {
    if (tensor) model.defaults[name] = package.tensors.at(*tensor).array();
  }
  return model;
}

}  // namespace

std::vector<bool> outlives_init(const Executable& executable) {
  std::vector<bool> outlives(executable.values.size(), executable.main.empty());
  for (const Executable::Output& output : executable.outputs) outlives[output.value] = true;
  for (const Executable::IndexCheck& check : executable.index_checks) outlives[check.value] = true;
  for (const Executable::Dispatch& step : executable.main) {
    for (const Executable::Variant& variant : step.variants) {
      for (const int id : variant.buffers()) outlives[id] = true;
    }
  }
  return outlives;
}

Model::Model(Executable executable, const Arrays& weights, const Device& device, std::vector<Region> placed)
    : executable_(std::move(executable)), device_(&device), constants_(std::move(placed)) {
  constants_.resize(executable_.values.size());
  const std::vector<std::string> archs = device.archs();
  if (executable_.target != device.target() || std::ranges::count(archs, executable_.arch) == 0) {
    throw DeviceError(Error("this {} device runs {}, not {}", device.target(), join(archs), executable_.arch)
                          .fix("leave out --arch, or name one that it runs"));
  }
  module_ = device.load(executable_.arch, executable_.kernels);
  if (const int64_t ranks = ranks_of(executable_); ranks > 1) {
    World::current().check_size(ranks);
    if (!module_->open_transport()) module_ = with_host_collectives(std::move(module_), device);
  }
  const std::vector<bool> lasts = outlives_init(executable_);
  std::vector<int> kept;
  for (int id = 0; id < std::ssize(lasts); ++id) {
    if (lasts[id] && !constants_[id].memory) kept.push_back(id);
  }
  FileWatch all;
  for (const auto& [name, weight] : weights) all.add(weight.data);
  all.during([&] {
    place_constants(weights, kept);
    run_init(weights);
  });
  watch_constants();
}

void Model::watch_constants() {
  files_ = {};
  for (const Region& constant : constants_) {
    if (constant.memory) files_.add(constant.memory->host);
  }
}

void Model::copy_weights() {
  if (encoder) encoder->copy_weights();
  files_.during([&] {
    for (size_t id = 0; device_->is_host() && id < constants_.size(); ++id) {
      const std::shared_ptr<Allocation>& memory = constants_[id].memory;
      if (memory && executable_.values[id].storage == Storage::Weight)
        memory->point_at(Blob::copy(memory->host.view()));
    }
  });
  watch_constants();
}

Arrays Model::with_defaults(Arrays inputs) const {
  inputs.insert(defaults.begin(), defaults.end());
  return inputs;
}

const Model* Model::alternative(const Dropped& dropped) const {
  const std::lock_guard lock(shared_->mutex);
  std::unique_ptr<const Model>& known = shared_->alternatives[dropped];
  if (known) return known.get();
  if (std::optional<Model> made = make_alternative(dropped)) known = std::make_unique<const Model>(std::move(*made));
  return known.get();
}

// Entropy that was kept between runs would be the same in the children of a fork.
Draw Model::next_draw() const {
  Draw draw;
  if (getrandom(&draw.entropy, sizeof draw.entropy, 0) != sizeof draw.entropy) {
    throw Error("the system gives no random numbers").fix("allow this process to call getrandom");
  }
  shared_->last_entropy = draw.entropy;
  draw.run = shared_->draws++;
  return draw;
}

std::optional<Draw> Model::last_draw() const {
  const int64_t draws = shared_->draws;
  return draws > 0 ? Draw{draws - 1, shared_->last_entropy} : std::optional<Draw>();
}

void Model::reload_weights() {
  std::vector<Region> regions;
  std::vector<Blob> contents;
  for (size_t id = 0; id < constants_.size(); ++id) {
    if (executable_.values[id].storage != Storage::Weight || !constants_[id].memory) continue;
    regions.push_back(constants_[id]);
    contents.push_back(sources.at(executable_.values[id].name).data);
    if (device_->is_host()) regions.back().memory->point_at(contents.back());
  }
  if (!device_->is_host()) device_->write(regions, contents);
  run_init(sources);
  watch_constants();
}

// What only `init` needs comes and goes a batch of steps at a time, so that it need not all fit beside its results.
void Model::run_init(const Arrays& weights) {
  for (const InitBatch& batch : batch_init(executable_, outlives_init(executable_))) {
    place_constants(weights, batch.first_used);
    module_->record({.launches = make_launches(batch.steps, {}, constants_)})->run({});
    for (const int id : batch.last_used) std::exchange(constants_[id], {}).memory->host.release_pages();
  }
}

void Model::place_constants(const Arrays& weights, const std::vector<int>& ids) {
  std::vector<int> given, derived;
  std::vector<Blob> contents;
  Ints sizes;
  for (const int id : ids) {
    const Executable::Value& value = executable_.values[id];
    if (value.storage == Storage::Derived) {
      derived.push_back(id);
      sizes.push_back(value.type.bytes().evaluate({}));
    }
    if (value.storage != Storage::Weight) continue;
    const auto weight = weights.find(value.name);
    if (weight == weights.end() || weight->second.type() != value.type) {
      throw Error("there is no weight '{}' of type {}", value.name, value.type).fix("compile from the original model");
    }
    given.push_back(id);
    contents.push_back(weight->second.data);
  }
  for (size_t i = 0; const Region& region : device_->upload(contents)) constants_[given[i++]] = region;
  for (size_t i = 0; const Region& region : device_->allocate_regions(sizes, Place::Device))
    constants_[derived[i++]] = region;
}

std::string Model::sidecar_id(std::string_view target, std::string_view arch, std::string_view entry) {
  const std::string_view prefix = entry == kMainEntry      ? kSidecarPrefix
                                  : entry == kEncoderEntry ? kEncoderPrefix
                                                           : kBackwardPrefix;
  return fmt::format("{}{}.{}", prefix, target, arch);
}

Executable Model::read_executable(const Package& package, const SidecarEntry& sidecar) {
  Executable executable = deserialize_executable(sidecar.decode());
  std::map<std::string, std::vector<Executable::Kernel>> siblings;
  for (Executable::Kernel& kernel : executable.kernels) {
    if (!kernel.code_of) continue;
    const auto [arch, number] = *std::exchange(kernel.code_of, {});
    const std::string id = sidecar.name.substr(0, sidecar.name.rfind('.') + 1) + arch;
    if (const SidecarEntry* sibling = package.sidecars.find(id); sibling && !siblings.contains(id))
      siblings[id] = deserialize_executable(sibling->decode()).kernels;
    if (number < 0 || number >= std::ssize(siblings[id]) || siblings[id][number].code_of) {
      throw Error("{} shares code with {}, which the package lacks", quote(sidecar.name), quote(id))
          .fix("compile the model again, with --arch={} if it needs no other", executable.arch);
    }
    kernel.code = siblings[id][number].code;
  }
  return executable;
}

std::string Model::alternative_id(std::string_view target, std::string_view arch, const Dropped& dropped) {
  return fmt::format("{}{:016x}.{}.{}", kAlternativePrefix, checksum(join(dropped, "\n")), target, arch);
}

bool Model::is_executable(const SidecarEntry& sidecar) {
  return sidecar.name.starts_with(kAlternativePrefix) || sidecar.name.starts_with(kSidecarPrefix) ||
         sidecar.name.starts_with(kBackwardPrefix) || sidecar.name.starts_with(kEncoderPrefix);
}

bool Model::has_backward(const Package& package) {
  return std::ranges::any_of(package.sidecars,
                             [](const SidecarEntry& sidecar) { return sidecar.name.starts_with(kBackwardPrefix); });
}

std::string Model::name_on_rank(std::string_view weight, int rank) {
  return fmt::format("rlxc.rank.{}.{}", rank, weight);
}

const TensorEntry* Model::find_weight(const Package& package, std::string_view weight, int rank) {
  const TensorEntry* shared = package.tensors.find(weight);
  return shared ? shared : package.tensors.find(name_on_rank(weight, rank));
}

bool Model::is_compiled(const Package& package) {
  return std::ranges::any_of(package.sidecars,
                             [](const SidecarEntry& sidecar) { return sidecar.name.starts_with(kSidecarPrefix); });
}

std::vector<std::string> Model::archs_in(const Package& package, std::string_view target) {
  const std::string prefix = sidecar_id(target, "");
  std::vector<std::string> archs;
  for (const SidecarEntry& sidecar : package.sidecars) {
    if (sidecar.name.starts_with(prefix)) archs.push_back(sidecar.name.substr(prefix.size()));
  }
  return archs;
}

Model Model::from_package(const Package& package, const Device& device, std::string_view arch, std::string_view entry) {
  if (entry != kMainEntry && !has_backward(package)) {
    throw Error("the package has no entry point '{}'", entry).fix("compile the model with --mode=backward");
  }
  const std::vector<std::string> wanted = arch.empty() ? device.archs() : std::vector{std::string(arch)};
  for (const std::string& candidate : wanted) {
    const SidecarEntry* sidecar = package.sidecars.find(sidecar_id(device.target(), candidate, entry));
    if (!sidecar) continue;
    Executable executable = read_executable(package, *sidecar);
    const Arrays weights = weights_for(executable, package);
    Model model(std::move(executable), weights, device);
    if (has_backward(package)) model.sources = weights;
    if (std::optional<Model> encoder =
            load_sidecar(package, device, sidecar_id(device.target(), candidate, kEncoderEntry)))
      model.encoder = std::make_unique<Model>(std::move(*encoder));
    const auto is_alternative = [](const SidecarEntry& other) { return other.name.starts_with(kAlternativePrefix); };
    if (std::ranges::any_of(package.sidecars, is_alternative)) {
      model.make_alternative = [package, &device, candidate](const Dropped& dropped) {
        return load_sidecar(package, device, alternative_id(device.target(), candidate, dropped));
      };
    }
    for (const SidecarEntry& other : package.sidecars) {
      if (!is_executable(other) && other.name != kGraphSidecar) model.sidecars[other.name] = other.decode();
    }
    return model;
  }
  const std::vector<std::string> present = archs_in(package, device.target());
  if (present.empty()) {
    throw Error("the package holds no {} code from rlxc", device.target())
        .fix("make one with `rlxc --target={} MODEL -o OUT.rlxp`", device.target());
  }
  throw DeviceError(Error("the package has code for {}, but none for {}", join(present), join(wanted, " or "))
                        .fix("compile the model again without --arch"));
}

std::vector<Launch> make_launches(std::span<const Executable::Dispatch> steps, const Bindings& bindings,
                                  const std::vector<Region>& regions) {
  std::vector<Symbol> symbols;
  for (const auto& [name, value] : bindings) symbols.push_back({name});
  Formulas formulas(symbols);
  std::vector<Recipe> prepared;
  for (const Executable::Dispatch& step : steps) prepared.emplace_back(step, formulas);
  Calculator evaluate(formulas);
  for (const auto& [name, value] : bindings) evaluate.set(formulas.number_of(name), value);
  std::vector<Launch> launches;
  const auto locate = [&](int id, Region& region) { region = regions[id]; };
  for (const Recipe& step : prepared) step.fill(evaluate, locate, launches, launches.size());
  return launches;
}

std::vector<Interval> time_dispatches(Recording& recording, std::span<const Executable::Dispatch> steps,
                                      const Bindings& bindings) {
  std::vector<Interval> by_launch(count_launches(steps, bindings)), by_dispatch;
  recording.run(by_launch);
  for (auto next = by_launch.begin(); const Executable::Dispatch& step : steps) {
    Interval& whole = by_dispatch.emplace_back(*next);
    for (const auto end = next + std::ssize(choose_variant(step, bindings).launches); next != end; ++next) {
      whole.end = std::max(whole.end, next->end);
    }
  }
  return by_dispatch;
}

}  // namespace rlxc
