#include "compiler/plan/memory_plan.h"

#include <algorithm>
#include <set>

namespace rlxc {
namespace {

// Sizes are only compared to choose between slots, so any plausible value serves for the symbols.
constexpr int64_t kTypicalExtent = 32;
constexpr size_t kLongLife = 8;  // In steps.

int64_t typical_bytes(const TensorType& type) {
  return type.bytes()
      .substitute(
          [](const Dim::Atom& symbol) { return Dim(std::clamp(kTypicalExtent, symbol.range.min, symbol.range.max)); })
      .offset();
}

// The last stage that needs what stage `written` made and stage `read` reads: a loop between them reads it again.
size_t last_stage_needing(const Executable& executable, size_t written, size_t read) {
  for (size_t stage = written; stage < read; ++stage) {
    const Executable::Control& control = executable.controls[stage];
    const auto end = static_cast<size_t>(control.partner);
    if (control.kind == Executable::Control::Kind::Loop && end >= read) return end;
  }
  return read;
}

// By value: the step after which its slot is free. Slots may grow, and so move, as a stage begins. A value from an
// earlier stage therefore keeps its slot to the end of the stage.
std::map<int, size_t> find_last_uses(const Executable& executable) {
  std::map<int, size_t> last_use, written;
  const auto last_step = [&](size_t stage) {
    return static_cast<size_t>(executable.stage(stage).end() - executable.stage(0).begin()) - 1;
  };
  for (size_t stage = 0, step = 0; stage <= executable.controls.size(); ++stage) {
    const auto use = [&](int value, size_t when) {
      const size_t first = written.try_emplace(value, stage).first->second;
      if (first < stage) when = last_step(last_stage_needing(executable, first, stage));
      last_use[value] = std::max(last_use[value], when);
    };
    for (const Executable::Dispatch& dispatch : executable.stage(stage)) {
      for (const Executable::Variant& variant : dispatch.variants) {
        for (const int buffer : variant.buffers()) {
          if (std::ranges::count(variant.workspaces, buffer) == 0) use(buffer, step);
        }
      }
      ++step;
    }
    for (const Executable::IndexCheck& check : executable.index_checks) {
      if (check.stage == static_cast<int>(stage)) use(check.value, step - 1);
    }
    if (stage == executable.controls.size()) break;
    const Executable::Control& control = executable.controls[stage];
    if (control.kind == Executable::Control::Kind::Measure) use(control.value, step - 1);
    for (const Executable::Control::Move& move : control.moves) use(move.from, step - 1);
  }
  return last_use;
}

}  // namespace

void plan_memory(Executable& executable) {
  std::map<int, size_t> last_use = find_last_uses(executable);
  Ints sizes;
  std::set<int> placed;
  const auto give_own_slot = [&](int id) {
    if (executable.values[id].storage != Executable::Storage::Arena || !placed.insert(id).second) return;
    last_use.erase(id);
    executable.values[id].slot = static_cast<int>(sizes.size());
    sizes.push_back(0);
  };
  for (const Executable::Control& control : executable.controls) {
    for (const Executable::Control::Move& move : control.moves) give_own_slot(move.to);
  }
  // An output may lie in the caller's memory, and then its slot takes none.
  for (const Executable::Output& output : executable.outputs) give_own_slot(output.value);
  std::multimap<size_t, int> deaths;
  for (const auto& [value, step] : last_use) {
    if (executable.values[value].storage == Executable::Storage::Arena) deaths.emplace(step, value);
  }

  std::multimap<int64_t, int> free_slots;
  // The tightest fit or, failing that, the slot that has to grow least. What lives long must not block a far larger
  // one.
  const auto take_slot = [&](int64_t size, bool lives_long) {
    const auto fitting = free_slots.lower_bound(size);
    const bool takes_it = fitting != free_slots.end() && !(lives_long && fitting->first / 2 > size);
    if (!takes_it && fitting == free_slots.begin()) {
      sizes.push_back(size);
      return static_cast<int>(sizes.size()) - 1;
    }
    const int slot = free_slots.extract(takes_it ? fitting : std::prev(fitting)).mapped();
    sizes[slot] = std::max(sizes[slot], size);
    return slot;
  };
  const auto release = [&](int value) {
    const int slot = executable.values[value].slot;
    // Ahead of its equals: the slot used last is the likeliest to be in cache.
    free_slots.emplace_hint(free_slots.lower_bound(sizes[slot]), sizes[slot], slot);
  };
  for (size_t step = 0; step < executable.main.size(); ++step) {
    for (const int id : executable.main[step].results) {
      Executable::Value& result = executable.values[id];
      if (result.storage != Executable::Storage::Arena || !placed.insert(id).second) continue;
      const size_t end = last_use.contains(id) ? last_use[id] : executable.main.size();
      result.slot = take_slot(typical_bytes(result.type), end > step + kLongLife);
    }
    // Only one variant runs, so they all draw on the same free slots.
    for (const Executable::Variant& variant : executable.main[step].variants) {
      for (const int id : variant.workspaces) {
        executable.values[id].slot = take_slot(typical_bytes(executable.values[id].type), false);
      }
      std::ranges::for_each(variant.workspaces, release);
    }
    for (auto [death, end] = deaths.equal_range(step); death != end; ++death) release(death->second);
  }
}

}  // namespace rlxc
