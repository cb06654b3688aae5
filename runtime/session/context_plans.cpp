// How a Context lays out its memory, and keeps a job for each stage.

#include <algorithm>
#include <utility>

#include "runtime/session/checks.h"
#include "runtime/session/context.h"
#include "runtime/session/out_of_memory.h"

namespace rlxc {
namespace {

constexpr size_t kMostPlans = 64;  // For each stage.

uint64_t hash_of(const Ints& key) {
  return checksum({reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)});
}

// Points the block that ends with that region at other memory. The CPU looks addresses up as it runs, so plans still
// hold.
void move_block(const Region& last, Blob& memory) {
  const auto size = static_cast<size_t>(last.offset + last.size);
  if (memory.size() < size) {
    memory = {};  // First, so that the old and the new need not both fit.
    memory = Blob::allocate(size);
  }
  last.memory->point_at(Blob::borrow(memory.data(), size));
}

}  // namespace

// Recordings stay, to be updated when they are next used.
void Context::release_plans() {
  await_queue();
  for (Port& port : ports_) port.transfer = {}, port.download = {};
  for (Plans& plans : plans_) {
    for (Plan& plan : plans.all) {
      plan.is_stale = true;
      if (plan.recording) plan.recording->job = {};
    }
  }
}

// Regions only grow, and then with room to spare: what has grown tends to grow again. Those that are `in_use` may hold
// values, so only the ones that must grow move. Returns whether the plans are out of date.
bool Context::reserve(std::span<Region> regions, std::span<const int64_t> sizes, Place place, bool in_use) {
  const auto holds = [](const Region& region, int64_t size) { return region.memory && region.size >= size; };
  if (std::ranges::equal(regions, sizes, holds)) return false;
  std::vector<size_t> moved;
  Ints least, roomy;
  bool were_planned = !in_use;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t old = regions[i].size;
    if (in_use && holds(regions[i], sizes[i])) continue;
    moved.push_back(i);
    least.push_back(std::max(sizes[i], old));
    roomy.push_back(std::max(least.back(), sizes[i] > old ? std::min(old + old / 2, device_.largest_allocation()) : 0));
    were_planned = were_planned || old > 0;
  }
  int64_t total = 0;
  for (const int64_t size : roomy) {
    if (size < 0 || __builtin_add_overflow(total, size, &total) || total > INT64_MAX / 2) {
      throw Error("an extent is too large to represent").fix("check the model's shapes");
    }
  }
  if (were_planned) {  // First, so that the old and the new need not both fit.
    release_plans();
    for (const size_t i : moved) regions[i] = {};
  }
  std::vector<Region> grown;
  try {
    grown = device_.allocate_regions(roomy, place);
  } catch (const OutOfDeviceMemory&) {
    if (roomy == least) throw;
    grown = device_.allocate_regions(least, place);
  }
  for (size_t i = 0; i < moved.size(); ++i) regions[moved[i]] = grown[i];
  return were_planned;
}

void Context::place_state() {
  key_.clear();
  for (const int symbol : outline_.state_symbols) key_.push_back(evaluate_.symbol(symbol));
  if (state_key_ == key_) return;
  state_key_.reset();
  const std::span<Region> regions = std::span(homes_).subspan(outline_.slots, outline_.state.size());
  if (shared_state_) {
    const Bindings symbols = bindings();
    for (size_t i = 0; const int id : outline_.state) regions[i++] = shared_state_->region(id, symbols);
  } else {
    sizes_.clear();
    for (const int id : outline_.state) sizes_.push_back(bytes(id));
    reserve(regions, sizes_, Place::Device);
  }
  state_key_ = key_;
}

void Context::place_settings() {
  if (outline_.settings.empty()) return;
  int64_t size = 0;
  for (const int id : outline_.settings) size += aligned_size(bytes(id));
  reserve({&settings_upload_.from, 1}, {&size, 1}, Place::Staging);
  reserve({&settings_upload_.to, 1}, {&size, 1}, Place::Device);
  settings_bytes_ = 0;
  for (const int id : outline_.settings) {
    homes_[outline_.values[id].home] = settings_upload_.to.slice(settings_bytes_, bytes(id));
    settings_bytes_ += aligned_size(bytes(id));
  }
}

const Region& Context::home(int value) const {
  const auto& [bytes, home, port] = outline_.values[value];
  if (port != Outline::kNone && ports_[port].is_in_place) return ports_[port].outside;
  return home == Outline::kNone ? model_.constants()[value] : homes_[home];
}

// A region that keeps its memory is changed without touching the count of its owners.
void Context::locate(int value, Region& region) {
  const Region& whole = home(value);
  region.memory = whole.memory;
  region.size = bytes(value);
  // Threads take a tensor's parts in order. With values in the middle of their slots, a cache line more often stays
  // with its core from one value to the next.
  const bool is_centred = is_host_ && executable_.controls.empty() && outline_.values[value].port == Outline::kNone &&
                          executable_.values[value].storage == Executable::Storage::Arena;
  region.offset =
      whole.offset + (is_centred ? (whole.size - region.size) / 2 / kRegionAlignment * kRegionAlignment : 0);
  if (whole.memory && region.size >= 0 && region.size <= whole.size) return;
  throw Error("a value's extents have changed since it was computed").fix("compile from the original model");
}

Region Context::locate(int value) {
  Region region;
  locate(value, region);
  return region;
}

Context::When Context::when(const Outline::Check& check) const {
  const int id = executable_.index_checks[check.number].value;
  const Executable::Storage storage = executable_.values[id].storage;
  if (storage != Executable::Storage::Input)
    return storage == Executable::Storage::Setting ? When::Before : When::After;
  if (!ports_[outline_.values[id].port].is_buffer) return When::Before;
  return ending_.checks_buffers ? When::After : When::Never;
}

// For what the stage writes, and for what it passes to or from the host.
void Context::make_room() {
  const bool in_use = stage_ > 0;
  const auto need = [&](int id) {
    const auto& [size, home, port] = outline_.values[id];
    if (home >= std::ssize(sizes_) || (port != Outline::kNone && ports_[port].is_in_place)) return;
    sizes_[home] = std::max(sizes_[home], evaluate_(size));
  };
  sizes_.assign(outline_.slots, 0);
  if (stage_ == 0) std::ranges::for_each(executable_.inputs, need);
  for (const auto steps : {std::span(stage().steps), sampling_steps()}) {
    for (const Recipe& step : steps) {
      for (const Recipe::Call& call : step.choose(evaluate_).calls) std::ranges::for_each(call.writes, need);
    }
  }
  reserve(std::span(homes_).first(outline_.slots), sizes_, Place::Device, in_use);
  if (is_host_) return;

  sizes_.assign(staging_.size(), 0);
  for (size_t i = 0; i < ports_.size(); ++i) {
    if (is_staged(i) && (i < input_count() ? stage_ == 0 : !control())) sizes_[i] = bytes(outline_.ports[i].value);
  }
  if (const std::optional<int> id = readback()) sizes_.back() = bytes(*id);
  reserve(staging_, sizes_, Place::Staging, in_use);

  sizes_.assign(staged_indices_.size(), 0);
  for (const Outline::Check& check : stage().checks) {
    if (when(check) == When::After) sizes_[check.number] = bytes(executable_.index_checks[check.number].value);
  }
  if (std::ranges::any_of(stage().checks, [&](const Outline::Check& check) { return when(check) == When::After; })) {
    reserve(staged_indices_, sizes_, Place::Staging, true);
  }
}

void Context::plan_copies(Job& job) {
  job.uploads.clear();
  job.downloads.clear();
  if (stage_ == 0 && !outline_.settings.empty()) {
    job.uploads.push_back(
        {settings_upload_.from.slice(0, settings_bytes_), settings_upload_.to.slice(0, settings_bytes_)});
  }
  for (size_t i = 0; i < ports_.size() && (stage_ == 0 || !control()); ++i) {
    const Port& port = ports_[i];
    const int id = outline_.ports[i].value;
    const bool is_input = i < input_count();
    if ((is_input ? stage_ > 0 : control() != nullptr) || port.is_in_place || is_transferred(i)) continue;
    if (!port.outside.memory && !is_staged(i)) continue;
    const Region inside = locate(id), outside = is_staged(i) ? staged(i, id) : port.outside.slice(0, inside.size);
    is_input ? job.uploads.push_back({outside, inside}) : job.downloads.push_back({inside, outside});
  }
  if (is_host_) return;
  if (const std::optional<int> id = readback()) job.downloads.push_back({locate(*id), staged(ports_.size(), *id)});
  for (const Outline::Check& check : stage().checks) {
    if (when(check) != When::After) continue;
    const Region indices = locate(executable_.index_checks[check.number].value);
    job.downloads.push_back({indices, staged_indices_[check.number].slice(0, indices.size)});
  }
}

// If a destination has to grow, this stage's kernels still read its old place. Then the job serves only once, and this
// returns true.
bool Context::plan_moves(Job& job) {
  if (stage().moves.empty()) return false;
  const size_t first = job.downloads.size();
  sizes_.assign(outline_.slots, 0);
  for (const auto& [from, to] : stage().moves) {
    job.downloads.push_back({locate(from), {}});
    if (&home(to) == &homes_[outline_.values[to].home]) sizes_[outline_.values[to].home] = bytes(from);
  }
  const bool has_moved = reserve(std::span(homes_).first(outline_.slots), sizes_, Place::Device, true);
  for (size_t i = first; const auto& [from, to] : stage().moves) job.downloads[i++].to = home(to).slice(0, bytes(from));
  return has_moved;
}

void Context::fill(Plan& plan) {
  if (std::exchange(plan.is_stale, true)) await_queue();  // Its job may be all that holds what that reads.
  make_room();
  Job job = plan.recording ? std::move(plan.recording->job) : Job();
  size_t count = 0;
  const auto find = [&](int id, Region& region) { locate(id, region); };
  for (const auto steps : {std::span(stage().steps), sampling_steps()}) {
    for (const Recipe& step : steps) count = step.fill(evaluate_, find, job.launches, count);
  }
  job.launches.resize(count);
  plan_copies(job);
  const bool serves_once = plan_moves(job);
  if (plan.recording || !job.uploads.empty() || !job.launches.empty() || !job.downloads.empty()) {
    model_.module().record_in(plan.recording, std::move(job));
  }
  plan.key = key_;
  plan.addresses = addresses_;
  plan.is_stale = serves_once;
}

// Most new shapes never return, as when a decoder's past grows. So a new one overwrites a plan that has served once,
// and only one that recurs is given a plan of its own. On the CPU, overwriting costs too little for even that.
Context::Plan& Context::plan_to_overwrite() {
  auto& [all, overwritten] = plans_[stage_];
  variants_.clear();
  for (const Recipe& step : stage().steps) variants_.push_back(&step.choose(evaluate_) - step.variants.data());
  variants_.push_back(sampling_steps().empty() ? 0 : 1 + static_cast<size_t>(*ending_.method));
  const bool recurs = !is_host_ && std::erase(overwritten, hash_of(key_)) > 0, is_full = all.size() == kMostPlans;
  const auto is_spare = [&](const Plan& plan) {
    return plan.variants == variants_ && (is_host_ || is_full || (!recurs && !plan.has_recurred));
  };
  auto plan =
      std::ranges::min_element(all, {}, [&](const Plan& one) { return std::pair(!is_spare(one), one.last_use); });
  if (plan == all.end() || (!is_spare(*plan) && !is_full)) {
    plan = all.emplace(all.end());
  } else if (!is_host_) {
    if (overwritten.size() == kMostPlans) overwritten.erase(overwritten.begin());
    overwritten.push_back(hash_of(plan->key));
  }
  plan->variants = variants_;
  plan->has_recurred = recurs;
  return *plan;
}

Context::Plan& Context::current_plan() {
  place_outputs();
  key_.clear();
  addresses_.clear();
  for (const int symbol : stage().symbols) key_.push_back(evaluate_.symbol(symbol));
  for (const int number : stage().ports) {
    const Port& port = ports_[number];
    key_.push_back(port.is_in_place ? 2 : port.outside.memory != nullptr);
    if (!is_host_ && port.outside.memory) addresses_.push_back(static_cast<int64_t>(port.outside.address()));
  }
  key_.push_back(ending_.gives_outputs + 2 * ending_.checks_buffers + 4 * ending_.awaits_fetch +
                 8 * (ending_.method ? 1 + static_cast<int>(*ending_.method) : 0));

  std::vector<Plan>& all = plans_[stage_].all;
  const auto known = std::ranges::find(all, key_, &Plan::key);
  const auto holds = [&](const Outline::Comparison& needed) {
    return needed.is_equality ? evaluate_(needed.left) == evaluate_(needed.right)
                              : evaluate_(needed.left) <= evaluate_(needed.right);
  };
  if (known == all.end() && !std::ranges::all_of(stage().requirements, holds)) {
    check_requirements(executable_, stage_, bindings());
  }
  Plan& plan = known == all.end() ? plan_to_overwrite() : *known;
  plan.has_recurred = plan.has_recurred || (plan.key == key_ && !plan.is_stale);
  if (plan.is_stale || plan.key != key_ || plan.addresses != addresses_) fill(plan);
  plan.last_use = ++plan_uses_;
  if (borrowed_arena_ && outline_.slots > 0) move_block(homes_[outline_.slots - 1], *borrowed_arena_);
  return plan;
}

}  // namespace rlxc
