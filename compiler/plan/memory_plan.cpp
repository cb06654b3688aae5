#include "compiler/plan/memory_plan.h"

#include <algorithm>
#include <set>

namespace rlxc {
namespace {

// Sizes are only compared to choose between slots, so any plausible value serves for the symbols.
constexpr int64_t kTypicalExtent = 32;

int64_t typical_bytes(const TensorType& type) {
  return type.bytes()
      .substitute(
          [](const Dim::Atom& symbol) { return Dim(std::clamp(kTypicalExtent, symbol.range.min, symbol.range.max)); })
      .offset();
}

}  // namespace

void plan_memory(Executable& executable) {
  std::map<int, size_t> last_use;
  for (size_t step = 0; step < executable.main.size(); ++step) {
    for (const Executable::Variant& variant : executable.main[step].variants) {
      for (const int buffer : variant.buffers) last_use[buffer] = step;
    }
  }
  for (const Executable::Output& output : executable.outputs) last_use.erase(output.value);
  std::multimap<size_t, int> deaths;
  for (const auto& [value, step] : last_use) {
    if (executable.values[value].storage == Executable::Storage::Arena) deaths.emplace(step, value);
  }

  Ints sizes;
  std::multimap<int64_t, int> free_slots;
  // The tightest fit or, failing that, the slot that has to grow least.
  const auto take_slot = [&](int64_t size) {
    if (free_slots.empty()) {
      sizes.push_back(size);
      return static_cast<int>(sizes.size()) - 1;
    }
    const auto fitting = free_slots.lower_bound(size);
    const int slot = free_slots.extract(fitting == free_slots.end() ? std::prev(fitting) : fitting).mapped();
    sizes[slot] = std::max(sizes[slot], size);
    return slot;
  };
  for (size_t step = 0; step < executable.main.size(); ++step) {
    Executable::Value& result = executable.values[executable.main[step].result];
    const bool is_new = step == 0 || executable.main[step - 1].result != executable.main[step].result;
    if (result.storage == Executable::Storage::Arena && is_new) result.slot = take_slot(typical_bytes(result.type));
    for (auto [death, end] = deaths.equal_range(step); death != end; ++death) {
      const int slot = executable.values[death->second].slot;
      // Ahead of its equals: the slot used last is the likeliest to be in cache.
      free_slots.emplace_hint(free_slots.lower_bound(sizes[slot]), sizes[slot], slot);
    }
  }
}

}  // namespace rlxc
