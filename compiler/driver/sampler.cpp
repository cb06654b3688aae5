#include "compiler/driver/sampler.h"

#include "compiler/driver/kernel_set.h"
#include "compiler/schedule/simt/sampler.h"
#include "runtime/base/thread_pool.h"
#include "runtime/executable/decoder_ports.h"

namespace rlxc {
namespace {

using SamplerValues = std::map<SamplerSchedule::Part, int>;

SamplerValues declare_sampler_values(Executable& executable, int logits, const Dim& room, const Dim& rows,
                                     const SamplerSchedule& schedule) {
  using enum SamplerSchedule::Part;
  SamplerValues values = {{Logits, logits}};
  const auto declare = [&](SamplerSchedule::Part part, Executable::Value value) {
    values[part] = static_cast<int>(executable.values.size());
    executable.values.push_back(std::move(value));
  };
  int slot = 0;
  for (const Executable::Value& value : executable.values) slot = std::max(slot, value.slot);
  declare(Settings, {"rlxc.sampler.settings", Executable::Sampler::settings_type(room), Executable::Storage::State});
  declare(Choice, {"rlxc.sampler.choice", Executable::Sampler::choice_type(room), Executable::Storage::State});
  for (const auto& [part, type] : schedule.workspaces) {
    declare(
        part,
        {"rlxc.sampler.workspace", {type.dtype, Shape{rows}.append(type.shape)}, Executable::Storage::Arena, ++slot});
  }
  return values;
}

Executable::Dispatch sampler_dispatch(const std::vector<SamplerSchedule::Launch>& launches,
                                      const SamplerSchedule& schedule, const SamplerValues& values, const Dim& rows,
                                      int first_kernel) {
  Executable::Variant variant;
  std::set<int> workspaces;
  for (const auto& [number, groups, scalars] : launches) {
    Executable::Launch launch{
        .kernel = first_kernel + number, .grid = {groups, rows, 1}, .scalars = Shape{rows}.append(scalars)};
    for (const SamplerSchedule::Part part : schedule.kernels[number].buffers) launch.buffers.push_back(values.at(part));
    for (const SamplerSchedule::Part part : schedule.kernels[number].writes) {
      launch.writes.push_back(values.at(part));
      if (schedule.workspaces.contains(part)) workspaces.insert(values.at(part));
    }
    variant.launches.push_back(std::move(launch));
  }
  variant.workspaces.assign(workspaces.begin(), workspaces.end());
  return {.sources = {"sampler"}, .results = {values.at(SamplerSchedule::Part::Choice)}, .variants = {variant}};
}

}  // namespace

void add_sampler(Executable& executable, const Backend& backend, const Target& target, KernelForm form) {
  const std::optional<DecoderPorts> ports = find_decoder_ports(executable);
  if (!target.is_simt() || !ports || ports->context == 0) return;
  if (ports->vocabulary < 1 || ports->vocabulary > kMaxVocabulary) return;  // Generating says what is wrong.

  const SamplerSchedule schedule = schedule_sampler(ports->vocabulary, target);
  const size_t first = executable.kernels.size();
  executable.kernels.resize(first + schedule.kernels.size());
  in_parallel(schedule.kernels.size(), [&](size_t i) {
    const SamplerSchedule::Kernel& kernel = schedule.kernels[i];
    executable.kernels[first + i] =
        emit_kernel(fmt::format("{}_{}", kernel.name, first + i), kernel.program, backend, target, form);
  });

  const int logits = executable.outputs[ports->logits].value;
  const Dim room(executable.symbols.emplace_back(Symbol{kSampledRowsSetting, {1, kMostSampledRows}}));
  const Dim rows = min(executable.values[logits].type.shape[0], room);
  const SamplerValues values = declare_sampler_values(executable, logits, room, rows, schedule);
  Executable::Sampler sampler{values.at(SamplerSchedule::Part::Settings), values.at(SamplerSchedule::Part::Choice)};
  for (const auto& launches : schedule.methods) {
    sampler.methods.push_back(sampler_dispatch(launches, schedule, values, rows, static_cast<int>(first)));
  }
  executable.sampler = std::move(sampler);
  validate(executable);
}

}  // namespace rlxc
