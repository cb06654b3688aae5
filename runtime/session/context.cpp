// How a Context takes a run through its stages.

#include "runtime/session/context.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/base/interrupt.h"
#include "runtime/session/checks.h"

namespace rlxc {

Context::Context(const Model& model, std::shared_ptr<const State> state)
    : model_(model),
      executable_(model.executable()),
      outline_(model.outline()),
      device_(model.device()),
      is_host_(device_.is_host()),
      evaluate_(outline_.formulas),
      settings_(outline_.settings.size(), Ints{0}),
      homes_(outline_.slots + outline_.state.size() + outline_.settings.size()),
      staging_(outline_.ports.size() + 1),
      staged_indices_(executable_.index_checks.size()),
      shared_state_(std::move(state)),
      ports_(outline_.ports.size()),
      plans_(outline_.stages.size()),
      trips_left_(executable_.controls.size()),
      results_(executable_.outputs.size() + 1) {
  if (model.encoder && !shared_state_) {
    throw Error("the model is an encoder-decoder, which only generates").fix("use generate, or run one of its files");
  }
  if (shared_state_ && &shared_state_->model() != &model) {
    throw Error("the state belongs to another model").fix("make one for this model");
  }
  for (const Symbol& symbol : executable_.symbols) free_symbols_.push_back(symbol.range.min);
  for (const int input : executable_.inputs) {
    for (const Dim& extent : executable_.values[input].type.shape) {
      if (extent.is_symbol()) input_symbols_[extent.as_atom()->name] = kUnbound;
    }
  }
  for (const auto& [name, value] : input_symbols_) {
    free_symbols_[input_numbers_.emplace_back(outline_.formulas.number_of(name))] = kUnbound;
  }
  for (size_t i = 0; i < executable_.outputs.size(); ++i)
    results_[i].shape.reserve(outline_.ports[input_count() + i].extents.size());
  results_.back().shape.reserve(1);
  for (Port& port : ports_) port.window = is_host_ ? std::make_shared<Allocation>() : nullptr;
}

void Context::set(std::string_view name, std::span<const int64_t> values) {
  const std::vector<int>& ids = outline_.settings;
  const auto found = std::ranges::find(ids, name, [&](int id) -> auto& { return executable_.values[id].name; });
  if (found == ids.end() || values.empty()) {
    throw Error("the model has no setting '{}' of {} values", name, values.size())
        .fix("compile from the original model");
  }
  settings_[found - ids.begin()].assign(values.begin(), values.end());
}

void Context::set(std::string_view name, int64_t value) {
  if (std::ranges::any_of(outline_.settings, [&](int id) { return executable_.values[id].name == name; })) {
    return set(name, std::span(&value, 1));
  }
  const auto symbol = std::ranges::find(executable_.symbols, name, &Symbol::name);
  if (symbol == executable_.symbols.end() || input_symbols_.contains(name) || value < symbol->range.min ||
      value > symbol->range.max || value % symbol->divisor != 0) {
    throw Error("the model has no setting '{}' that can be {}", name, value).fix("compile from the original model");
  }
  free_symbols_[symbol - executable_.symbols.begin()] = value;
}

void Context::bind(const Arrays& inputs) {
  for (auto& [name, value] : input_symbols_) value = kUnbound;
  bind_inputs(executable_, inputs, input_symbols_);
  for (size_t number = 0; number < free_symbols_.size(); ++number) {
    if (free_symbols_[number] != kUnbound) evaluate_.set(number, free_symbols_[number]);
  }
  for (size_t i = 0; const auto& [name, value] : input_symbols_) evaluate_.set(input_numbers_[i++], value);
}

Bindings Context::bindings() const {
  Bindings all;
  for (size_t number = 0; const Symbol& symbol : executable_.symbols)
    all.emplace(symbol.name, evaluate_.symbol(number++));
  return all;
}

std::span<const Recipe> Context::sampling_steps() const {
  if (!ending_.method || control()) return {};
  if (!executable_.sampler) throw Error("the model has no sampler").fix("compile it again");
  return std::span(outline_.samplers).subspan(static_cast<size_t>(*ending_.method), 1);
}

std::optional<int> Context::readback() const {
  if (control()) return control()->kind == Executable::Control::Kind::Measure ? control()->value : std::optional<int>();
  return sampling_steps().empty() ? std::optional<int>() : executable_.sampler->choice;
}

void Context::enter_first_stage(const Arrays& inputs, const Buffers& buffers) {
  stage_ = 0;
  for (Array& result : results_) result.data = {};  // Or they would keep the arena alive as it grows.
  bind(inputs);
  place_state();
  place_settings();
  open_ports(inputs, buffers);
}

void Context::prepare(const Arrays& inputs, const Buffers& buffers) {
  enter_first_stage(inputs, buffers);
  current_plan().has_recurred = true;
  close_ports();
}

void Context::queue(Recording& recording, Recording* after) {
  if (!queue_.empty()) after = queue_.back();
  if (stream_) {
    recording.start_on(*stream_, after);
  } else {
    recording.start(after);
  }
  if (is_host_) return;
  std::erase(queue_, &recording);
  queue_.push_back(&recording);
}

void Context::await_queue() {
  while (!queue_.empty()) {
    Recording& latest = *queue_.back();
    queue_.pop_back();
    latest.wait();
  }
}

void Context::finish() {
  try {
    await_queue();
    for (const auto& [number, limit, indices] : due_checks_) {
      check_indices(executable_, executable_.index_checks[number], indices, limit);
    }
  } catch (...) {
    due_checks_.clear();
    throw;
  }
  due_checks_.clear();
}

// A dispatch that runs again adds to the end of its interval.
void Context::time_stage(Recording& recording, std::span<Interval> times) {
  const Bindings symbols = bindings();
  const std::span<const Executable::Dispatch> steps = executable_.stage(stage_);
  await_queue();
  const double start = std::chrono::duration<double>(std::chrono::steady_clock::now() - run_start_).count();
  const std::vector<Interval> own = time_dispatches(recording, steps, symbols);
  for (size_t i = 0; i < own.size(); ++i) {
    Interval& total = times[&steps[i] - executable_.main.data()];
    if (total.end == 0) total.start = total.end = (stage_ == 0 ? 0 : start) + own[i].start;
    total.end += own[i].end - own[i].start;
    Work& work = work_[&steps[i] - executable_.main.data()];
    work.variant = &choose_variant(steps[i], symbols);
    ++work.calls;
    work.launches += std::ssize(work.variant->launches);
    work.flops += static_cast<double>(evaluate_(stage().steps[i].flops));
    work.bytes += static_cast<double>(evaluate_(stage().steps[i].bytes));
  }
}

// What the host has anyway is checked before the stage. The rest comes back with its results.
void Context::run_stage(Recording* recording, const Arrays& inputs, std::span<Interval> times, Recording* after) {
  for (const Outline::Check& check : stage().checks) {
    if (when(check) != When::Before) continue;
    const Executable::IndexCheck& what = executable_.index_checks[check.number];
    const Executable::Value& value = executable_.values[what.value];
    const Blob indices =
        value.storage == Executable::Storage::Input
            ? inputs.find(value.name)->second.data
            : settings_upload_.from.slice(home(what.value).offset - settings_upload_.to.offset, bytes(what.value))
                  .bytes();
    check_indices(executable_, what, indices, evaluate_(check.limit));
  }
  if (recording) times.empty() ? queue(*recording, after) : time_stage(*recording, times);
  for (const Outline::Check& check : stage().checks) {
    if (when(check) != When::After) continue;
    const int id = executable_.index_checks[check.number].value;
    const Region indices = is_host_ ? locate(id) : staged_indices_[check.number].slice(0, bytes(id));
    due_checks_.push_back({check.number, evaluate_(check.limit), indices.bytes()});
  }
}

// A GPU's stages follow each other unawaited, unless the host needs something of theirs.
size_t Context::next_stage() {
  using Kind = Executable::Control::Kind;
  const Executable::Control& last = *control();
  const bool measures = last.kind == Kind::Measure;
  if (measures || !due_checks_.empty()) finish();
  const int64_t count = evaluate_(stage().count);
  if (measures) {
    const Region& measured = is_host_ ? home(last.value) : staging_.back();
    sizes_.resize(stage().set_symbols.size());
    std::copy_n(measured.memory->host.data() + measured.offset, sizes_.size() * sizeof(int64_t),
                reinterpret_cast<std::byte*>(sizes_.data()));
  } else {
    evaluate_(stage().extents, sizes_);
  }
  for (int i = 0; i < std::ssize(sizes_); ++i) {
    check_symbol(last, i, sizes_[i]);
    evaluate_.set(stage().set_symbols[i], sizes_[i]);
  }
  if (last.kind == Kind::Loop) trips_left_[stage_] = count;
  const bool jumps = last.kind == Kind::Loop ? count <= 0 : !measures && --trips_left_[last.partner] > 0 && count != 0;
  if (jumps && last.kind == Kind::Repeat) InterruptHook::poll();
  return (jumps ? last.partner : stage_) + 1;
}

void Context::run_stages(const Arrays& inputs, std::span<Interval> times, const Buffers& buffers, Recording* after) {
  if (!due_checks_.empty() || after) {
    try {
      finish();
    } catch (const DeviceError&) {
      throw;
    } catch (const Error& error) {
      throw error.within("the run before this one");
    }
  }
  model_.files().poll();
  try {
    enter_first_stage(inputs, buffers);
    std::ranges::fill(times, Interval());
    work_.assign(times.size(), {});
    for (;; stage_ = next_stage()) {
      Recording* recording = current_plan().recording.get();
      if (stage_ == 0) feed(inputs);
      if (stage_ == 0 && !times.empty()) run_start_ = std::chrono::steady_clock::now();
      run_stage(recording, inputs, times, after);
      if (!control()) break;
    }
    find_results();
    if (is_host_) finish();
  } catch (...) {
    // The caller may free its buffers next.
    for (Recording* recording : queue_) recording->wait_ignoring_errors();
    queue_.clear();
    due_checks_.clear();
    close_ports();
    throw;
  }
  close_ports();
  model_.files().poll();
}

// A run takes its draw when it first needs one, and keeps it if it starts over.
void Context::set_draw(std::optional<Draw>& draw, const Model& source) {
  for (const int id : outline_.settings) {
    const std::string& name = executable_.values[id].name;
    if (!is_draw_setting(name)) continue;
    if (!draw) draw = source.next_draw();
    set(name, name == kRunSetting ? draw->run : draw->entropy);
  }
}

void Context::begin(const Arrays& inputs, std::span<Interval> times, const Buffers& buffers, const Context* after) {
  std::optional<Draw> draw = fixed_draw_;
  if (after && !after->dropped_.empty()) after = after->alternatives_.at(after->dropped_).get();
  Recording* earlier = after && after != this && !after->queue_.empty() ? after->queue_.back() : nullptr;
  const auto attempt = [&](Context& context, const Arrays& all) {
    context.set_draw(draw, model_);
    if (&context == this) return run_stages(all, times, buffers, earlier);
    context.use_stream(stream_);
    context.run_stages(all, {}, buffers_for(context.executable_, buffers), earlier);
  };
  serve(inputs, std::cref(attempt));
}

std::span<const Array> Context::run(const Arrays& inputs, std::span<Interval> times, const Buffers& buffers) {
  begin(inputs, times, buffers, nullptr);
  return wait();
}

std::span<const Array> Context::start(const Arrays& inputs, const Buffers& buffers, const Context* after) {
  begin(inputs, {}, buffers, after);
  return served().given_;
}

std::span<const Array> Context::wait() {
  finish();
  for (const auto& [dropped, context] : alternatives_) context->finish();
  return served().given_;
}

}  // namespace rlxc
