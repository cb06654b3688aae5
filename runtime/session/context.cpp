#include "runtime/session/context.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "runtime/base/interrupt.h"
#include "runtime/session/checks.h"

namespace rlxc {
namespace {

using Storage = Executable::Storage;
using Control = Executable::Control;

constexpr size_t kMaxPlansPerStage = 64;

}  // namespace

Context::Context(const Model& model, std::shared_ptr<const State> state)
    : model_(model),
      executable_(model.executable()),
      device_(model.device()),
      trips_left_(executable_.controls.size()),
      settings_(values_in(executable_, Storage::Setting)),
      setting_values_(settings_.size(), Ints{0}),
      shared_state_(std::move(state)) {
  if (shared_state_ && &shared_state_->model() != &model) {
    throw Error("the state belongs to another model").fix("make one for this model");
  }
  for (const Symbol& symbol : executable_.symbols) {
    key_.bindings[symbol.name] = kUnbound;
    const auto binds = [&](int input) { return std::ranges::count(executable_.values[input].type.shape, Dim(symbol)); };
    if (std::ranges::none_of(executable_.inputs, binds)) free_symbols_[symbol.name] = symbol.range.min;
  }
  for (size_t i = 0; i < executable_.inputs.size(); ++i) host_inputs_.push_back(Region::of_host({}));
}

void Context::set(std::string_view name, std::span<const int64_t> values) {
  const auto found = std::ranges::find(settings_, name, [&](int id) -> auto& { return executable_.values[id].name; });
  if (found == settings_.end() || values.empty()) {
    throw Error("the model has no setting '{}' of {} values", name, values.size())
        .fix("compile from the original model");
  }
  setting_values_[found - settings_.begin()].assign(values.begin(), values.end());
}

void Context::set(std::string_view name, int64_t value) {
  if (std::ranges::any_of(settings_, [&](int id) { return executable_.values[id].name == name; })) {
    return set(name, std::span(&value, 1));
  }
  const auto symbol = std::ranges::find(executable_.symbols, name, &Symbol::name);
  if (!free_symbols_.contains(name) || value < symbol->range.min || value > symbol->range.max ||
      value % symbol->divisor != 0) {
    throw Error("the model has no setting '{}' that can be {}", name, value).fix("compile from the original model");
  }
  free_symbols_.find(name)->second = value;
}

void Context::bind(const Arrays& inputs) {
  for (auto& [name, value] : key_.bindings) value = free_symbols_.contains(name) ? free_symbols_.at(name) : kUnbound;
  bind_inputs(executable_, inputs, key_.bindings);
}

// Regions only grow. When they do, they move, and every recording is out of date. Those that are `in_use` may hold
// values, so only the ones that must grow move, and with room to spare: a loop tends to ask again.
bool Context::reserve(std::vector<Region>& regions, const Ints& sizes, Place place, bool in_use) {
  const auto holds = [](const Region& region, int64_t size) { return region.memory && region.size >= size; };
  if (std::ranges::equal(regions, sizes, holds)) return false;
  plans_.clear();
  regions.resize(sizes.size());
  std::vector<size_t> moved;
  Ints grown;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (in_use && holds(regions[i], sizes[i])) continue;
    const int64_t old = std::exchange(regions[i], {}).size;  // First, so that the old and the new need not both fit.
    moved.push_back(i);
    grown.push_back(std::max(sizes[i], in_use ? std::min(old + old / 2, device_.largest_allocation()) : old));
  }
  for (size_t i = 0; const Region& region : device_.allocate_regions(grown, place)) regions[moved[i++]] = region;
  return true;
}

void Context::place_state(std::vector<Region>& regions) {
  const std::vector<int> ids = values_in(executable_, Storage::State);
  Ints sizes(ids.size());
  std::ranges::transform(ids, sizes.begin(), [&](int id) { return bytes(id); });
  if (!shared_state_) reserve(own_state_, sizes, Place::Device);
  for (size_t i = 0; i < ids.size(); ++i) {
    regions[ids[i]] = shared_state_ ? shared_state_->region(ids[i], bindings()) : own_state_[i].slice(0, sizes[i]);
  }
}

void Context::place_settings(std::vector<Region>& regions, Plan& plan, Job& job) {
  if (settings_.empty()) return;
  int64_t size = 0;
  for (const int id : settings_) size += aligned_size(bytes(id));
  reserve(staged_settings_, {size}, Place::Staging);
  reserve(placed_settings_, {size}, Place::Device);
  for (int64_t offset = 0; const int id : settings_) {
    plan.settings.push_back(staged_settings_[0].slice(offset, bytes(id)));
    regions[id] = placed_settings_[0].slice(offset, bytes(id));
    offset += aligned_size(bytes(id));
  }
  job.uploads.push_back({staged_settings_[0].slice(0, size), placed_settings_[0].slice(0, size)});
}

std::span<const Executable::Dispatch> Context::sampling_steps() const {
  if (!key_.ending.method || control()) return {};
  if (!executable_.sampler) throw Error("the model has no sampler").fix("compile it again");
  return std::span(executable_.sampler->methods).subspan(static_cast<size_t>(*key_.ending.method), 1);
}

int64_t Context::bytes(int value) const { return executable_.values[value].type.bytes().evaluate(bindings()); }

// The inputs, and then what the host reads when the stage ends.
std::vector<Context::Port> Context::find_ports(const Buffers& buffers) const {
  std::vector<Port> ports;
  const auto add = [&](int value, const std::string& name) {
    const Region buffer = ports.size() < buffers.size() ? buffers[ports.size()] : Region();
    if (buffer.memory && buffer.size < bytes(value)) {
      throw Error("'{}' takes {} bytes, and its buffer has {}", name, bytes(value), buffer.size)
          .fix("give it a larger buffer");
    }
    ports.push_back({value, buffer, device_.is_host() && !buffer.memory});
  };
  for (const int input : executable_.inputs) add(input, executable_.values[input].name);
  if (!control()) {
    for (const auto& [name, value] : executable_.outputs) {
      if (key_.ending.gives_outputs) add(value, name);
    }
    for (const Executable::Dispatch& step : sampling_steps()) ports.push_back({step.results[0], {}, device_.is_host()});
  } else if (control()->kind == Control::Kind::Measure) {
    ports.push_back({control()->value, {}, device_.is_host()});
  }
  return ports;
}

// Makes room for the stage, and says where each value lies. The inputs' slots follow the others.
std::vector<Region> Context::place_values(const std::vector<Port>& ports) {
  const size_t inputs = executable_.inputs.size();
  Ints arena_sizes = slot_sizes(executable_, bindings(), key_.stage),
       staged_sizes(inputs + executable_.outputs.size() + 1);
  const size_t slots = arena_sizes.size();
  for (const Executable::Dispatch& step : sampling_steps()) {
    for (const int id : choose_variant(step, bindings()).workspaces) {
      int64_t& size = arena_sizes[executable_.values[id].slot];
      size = std::max(size, bytes(id));
    }
  }
  for (size_t i = 0; const auto& [value, buffer, is_in_place] : ports) {
    if (i < inputs) arena_sizes.push_back(is_in_place ? 0 : bytes(value));
    staged_sizes[i++] = is_in_place || buffer.memory ? 0 : bytes(value);
  }
  reserve(arena_, arena_sizes, Place::Device, key_.stage > 0);
  reserve(staging_, staged_sizes, Place::Staging, key_.stage > 0);

  std::vector<Region> regions = model_.constants();
  const auto place = [&](int id) {
    const Executable::Value& value = executable_.values[id];
    if (value.storage != Storage::Arena || regions[id].memory) return;
    regions[id] = arena_[value.slot].slice(0, bytes(id));
    if (regions[id].size >= 0 && regions[id].size <= arena_[value.slot].size) return;
    throw Error("a value's extents have changed since it was computed").fix("compile from the original model");
  };
  for (const auto steps : {executable_.stage(key_.stage), sampling_steps()}) {
    for (const Executable::Dispatch& step : steps)
      std::ranges::for_each(choose_variant(step, bindings()).buffers(), place);
  }
  for (const Control::Move& move : control() ? control()->moves : std::vector<Control::Move>()) place(move.from);
  for (const Executable::IndexCheck& check : executable_.index_checks) {
    if (check.stage == static_cast<int>(key_.stage)) place(check.value);
  }
  for (size_t i = 0; const auto& [value, buffer, is_in_place] : ports) {
    if (i < inputs) regions[value] = (is_in_place ? host_inputs_[i] : arena_[slots + i]).slice(0, bytes(value));
    place(value);
    ++i;
  }
  return regions;
}

void Context::plan_ports(const std::vector<Port>& ports, const std::vector<Region>& regions, Plan& plan, Job& job) {
  for (size_t i = key_.stage == 0 ? 0 : executable_.inputs.size(); i < ports.size(); ++i) {
    const auto& [id, buffer, is_in_place] = ports[i];
    const Executable::Value& value = executable_.values[id];
    const Region outside = is_in_place ? regions[id] : (buffer.memory ? buffer : staging_[i]).slice(0, bytes(id));
    const bool is_large = !is_in_place && !buffer.memory && outside.size >= Transfer::kFewestBytes;
    if (i < executable_.inputs.size()) {
      plan.inputs.push_back(buffer.memory ? Region() : outside);
      if (is_large) {
        plan.uploads.try_emplace(i, model_.module(), Copy{outside, regions[id]});
      } else if (!is_in_place) {
        job.uploads.push_back({outside, regions[id]});
      }
    } else {
      plan.results.push_back({value.type.dtype, value.type.shape.evaluate(bindings()), {}});
      plan.outputs.push_back(buffer.memory ? Region() : outside);
      if (is_large && key_.ending.awaits_fetch) {
        plan.downloads.try_emplace(plan.outputs.size() - 1, model_.module(), Copy{regions[id], outside});
      } else if (!is_in_place) {
        job.downloads.push_back({regions[id], outside});
      }
    }
  }
}

// What the host has anyway is checked before the stage. The rest comes back with its results.
void Context::plan_checks(const std::vector<Port>& ports, const std::vector<Region>& regions, Plan& plan, Job& job) {
  for (const Executable::IndexCheck& check : executable_.index_checks) {
    if (check.stage != static_cast<int>(key_.stage)) continue;
    const int64_t limit = check.limit.evaluate(bindings());
    const Storage storage = executable_.values[check.value].storage;
    const Region& place = regions[check.value];
    if (storage == Storage::Setting) {
      plan.checks_before.push_back(
          {&check, limit, plan.settings[std::ranges::find(settings_, check.value) - settings_.begin()]});
    } else if (storage == Storage::Input && !std::ranges::find(ports, check.value, &Port::value)->buffer.memory) {
      plan.checks_before.push_back({&check, limit, {}});
    } else if (storage != Storage::Input || key_.ending.checks_buffers) {
      plan.checks_after.push_back({&check, limit, place});
    }
  }
  if (device_.is_host() || plan.checks_after.empty()) return;
  const auto number = [&](const Check& check) { return check.what - executable_.index_checks.data(); };
  Ints sizes(executable_.index_checks.size());
  for (const Check& check : plan.checks_after) sizes[number(check)] = check.indices.size;
  reserve(staged_indices_, sizes, Place::Staging, true);
  for (Check& check : plan.checks_after) {
    const Region staged = staged_indices_[number(check)].slice(0, check.indices.size);
    job.downloads.push_back({std::exchange(check.indices, staged), staged});
  }
}

// If a destination has to grow, this stage's kernels still read its old place, and so their plan serves only once.
void Context::plan_moves(const std::vector<Region>& regions, Job& job) {
  Ints sizes(arena_.size());
  for (const auto& [from, to] : control()->moves) sizes[executable_.values[to].slot] = regions[from].size;
  are_plans_stale_ = reserve(arena_, sizes, Place::Device, true);
  for (const auto& [from, to] : control()->moves) {
    job.downloads.push_back({regions[from], arena_[executable_.values[to].slot].slice(0, regions[from].size)});
  }
}

Context::Plan Context::make_plan(const Buffers& buffers) {
  check_requirements(executable_, key_.stage, bindings());
  const std::vector<Port> ports = find_ports(buffers);
  std::vector<Region> regions = place_values(ports);
  Plan plan;
  Job job;
  place_state(regions);
  place_settings(regions, plan, job);
  plan_ports(ports, regions, plan, job);
  plan_checks(ports, regions, plan, job);
  job.launches = make_launches(executable_.stage(key_.stage), bindings(), regions);
  std::ranges::move(make_launches(sampling_steps(), bindings(), regions), std::back_inserter(job.launches));
  if (control()) {
    plan.count = control()->count.evaluate(bindings());
    plan.extents = control()->extents.evaluate(bindings());
    plan_moves(regions, job);
  }
  if (job.uploads.empty() && job.launches.empty() && job.downloads.empty()) return plan;
  plan.recording = model_.module().record(std::move(job));
  return plan;
}

Context::Plan& Context::plan_for(size_t stage, const Buffers& buffers) {
  last_plan_ = nullptr;
  key_.stage = stage;
  key_.buffers.clear();
  for (const Region& buffer : buffers)
    key_.buffers.insert(key_.buffers.end(), {buffer.memory ? buffer.address() : 0, static_cast<uint64_t>(buffer.size)});
  if (std::exchange(are_plans_stale_, false)) plans_.clear();
  auto known = plans_.find(key_);
  if (known == plans_.end()) {
    if (plans_.size() >= kMaxPlansPerStage * (executable_.controls.size() + 1)) {
      plans_.erase(std::ranges::min_element(plans_, {}, [](const auto& entry) { return entry.second.last_use; }));
    }
    Plan plan = make_plan(buffers);
    known = plans_.emplace(key_, std::move(plan)).first;
  }
  known->second.last_use = ++plan_uses_;
  last_plan_ = &known->second;
  return known->second;
}

void Context::prepare(const Arrays& inputs, const Buffers& buffers) {
  bind(inputs);
  plan_for(0, buffers);
}

void Context::feed(Plan& plan, const Arrays& inputs) {
  for (size_t i = 0; const Ints& values : setting_values_) {
    const Blob place = plan.settings[i++].bytes();
    const size_t size = values.size() * sizeof(int64_t);
    for (size_t at = 0; at < place.size(); at += size)
      std::memcpy(place.data() + at, values.data(), std::min(size, place.size() - at));
  }
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const Region& place = plan.inputs[i];
    if (!place.memory) continue;
    const Executable::Value& input = executable_.values[executable_.inputs[i]];
    const Array& given = inputs.find(input.name)->second;
    if (device_.is_host()) {
      place.memory->point_at(given.data);
    } else if (const auto transfer = plan.uploads.find(i); transfer != plan.uploads.end()) {
      transfer->second.upload(given.data.data());
    } else {
      copy_in_parallel(given.data.data(), place.size, place.bytes().data());
    }
  }
}

void Context::fetch(size_t output, std::byte* to) {
  Plan& plan = *served().last_plan_;
  if (const auto transfer = plan.downloads.find(output); transfer != plan.downloads.end()) {
    return transfer->second.download(to);
  }
  const Blob& bytes = plan.results.at(output).data;
  if (device_.is_host()) {  // Its threads are the caller's choice.
    std::copy_n(bytes.data(), bytes.size(), to);
  } else {
    copy_in_parallel(bytes.data(), std::ssize(bytes), to);
  }
}

void Context::apply_checks(const std::vector<Check>& checks, const Arrays& inputs) const {
  for (const auto& [what, limit, indices] : checks) {
    const std::string& name = executable_.values[what->value].name;
    check_indices(executable_, *what, indices.memory ? indices.bytes() : inputs.at(name).data, limit);
  }
}

// A dispatch that runs again adds to the end of its interval.
void Context::run_stage(Plan& plan, const Arrays& inputs, std::span<Interval> times, double start) {
  apply_checks(plan.checks_before, inputs);
  const std::span<const Executable::Dispatch> steps = executable_.stage(key_.stage);
  std::vector<Interval> own;
  if (plan.recording && times.empty()) plan.recording->run({});
  if (plan.recording && !times.empty()) own = time_dispatches(*plan.recording, steps, bindings());
  for (size_t i = 0; i < own.size(); ++i) {
    Interval& total = times[&steps[i] - executable_.main.data()];
    if (total.end == 0) total.start = total.end = start + own[i].start;
    total.end += own[i].end - own[i].start;
    Work& work = work_[&steps[i] - executable_.main.data()];
    work.variant = &choose_variant(steps[i], bindings());
    ++work.calls;
    work.launches += count_launches(steps.subspan(i, 1), bindings());
    work.flops += static_cast<double>(steps[i].flops.evaluate(bindings()));
    work.bytes += static_cast<double>(steps[i].bytes.evaluate(bindings()));
  }
  apply_checks(plan.checks_after);
  find_results(plan);
}

void Context::find_results(Plan& plan) const {
  for (size_t i = 0; i < plan.results.size(); ++i) {
    const Region& place = plan.outputs[i];
    if (place.memory)
      plan.results[i].data = device_.is_host() ? place.memory->host.slice(place.offset, place.size) : place.bytes();
  }
}

size_t Context::next_stage(const Plan& plan) {
  InterruptHook::poll();
  const Control& last = *control();
  const bool measures = last.kind == Control::Kind::Measure;
  for (int i = 0; i < last.symbols.rank(); ++i) {
    bind_symbol(last, i, measures ? plan.results[0].get(i).integer : plan.extents[i], key_.bindings);
  }
  if (last.kind == Control::Kind::Loop) trips_left_[key_.stage] = plan.count;
  const bool jumps = last.kind == Control::Kind::Loop ? plan.count <= 0
                                                      : !measures && --trips_left_[last.partner] > 0 && plan.count != 0;
  return (jumps ? last.partner : key_.stage) + 1;
}

// A run takes its draw when it first needs one, and keeps it if it starts over.
void Context::set_draw(std::optional<Draw>& draw, const Model& source) {
  for (const int id : settings_) {
    const std::string& name = executable_.values[id].name;
    if (!is_draw_setting(name)) continue;
    if (!draw) draw = source.next_draw();
    set(name, name == kRunSetting ? draw->run : draw->entropy);
  }
}

std::span<const Array> Context::run(const Arrays& inputs, std::span<Interval> times, const Buffers& buffers) {
  std::optional<Draw> draw = fixed_draw_;
  std::span<const Array> results;
  const auto attempt = [&](Context& context, const Arrays& all) {
    context.set_draw(draw, model_);
    results = &context == this ? run_stages(all, times, buffers)
                               : context.run_stages(all, {}, buffers_for(context.executable_, buffers));
  };
  serve(inputs, std::cref(attempt));
  return results;
}

std::span<const Array> Context::run_stages(const Arrays& inputs, std::span<Interval> times, const Buffers& buffers) {
  using Clock = std::chrono::steady_clock;
  model_.files().poll();
  bind(inputs);
  Plan* plan = &plan_for(0, buffers);
  feed(*plan, inputs);
  std::ranges::fill(times, Interval());
  work_.assign(times.size(), {});
  const Clock::time_point start = Clock::now();
  run_stage(*plan, inputs, times, 0);
  while (control()) {
    plan = &plan_for(next_stage(*plan), buffers);
    run_stage(*plan, inputs, times, times.empty() ? 0 : std::chrono::duration<double>(Clock::now() - start).count());
  }
  for (const Region& input : host_inputs_) input.memory->host = {};  // Or this would keep them alive.
  model_.files().poll();
  return plan->results;
}

void Context::start(const Arrays& inputs, const Buffers& buffers, const Context* after) {
  if (device_.is_host() || !executable_.controls.empty() || model_.make_alternative) {
    run(inputs, {}, buffers);
    return;
  }
  std::optional<Draw> draw = fixed_draw_;
  set_draw(draw, model_);
  bind(inputs);
  Plan& plan = plan_for(0, buffers);
  feed(plan, inputs);
  apply_checks(plan.checks_before, inputs);
  find_results(plan);
  if (plan.recording) plan.recording->start(after && after->last_plan_ ? after->last_plan_->recording.get() : nullptr);
}

std::span<const Array> Context::wait() {
  if (!dropped_.empty()) return served().wait();
  if (last_plan_->recording) last_plan_->recording->wait();
  apply_checks(last_plan_->checks_after);
  return last_plan_->results;
}

}  // namespace rlxc
