#include "runtime/session/constant_pool.h"

#include <algorithm>

namespace rlxc {
namespace {

// By value. A weight is known by its identity, and a derived value by the code that makes it and what that reads.
std::map<int, uint64_t> find_constant_keys(const Executable& executable, const Arrays& weights,
                                           const ConstantPool::Identities& identities) {
  std::map<int, uint64_t> keys;
  const auto name = [&](int id, std::string_view origin) {
    keys[id] = checksum(fmt::format("{} {}", executable.values[id].type, origin));
  };
  const auto identity = [&](const std::string& weight) {
    const auto given = identities.find(weight);
    return given != identities.end() ? checksum(given->second) : checksum(weights.at(weight).data.view());
  };
  for (const int id : values_in(executable, Executable::Storage::Weight))
    name(id, std::to_string(identity(executable.values[id].name)));
  for (const Executable::Dispatch& step : executable.init) {
    std::string recipe;
    for (const Executable::Launch& launch : choose_variant(step, {}).launches) {
      recipe +=
          fmt::format("{} {} {}", checksum(executable.kernels.at(launch.kernel).code), launch.grid, launch.scalars);
      for (const int id : launch.buffers) {
        if (!keys.contains(id)) name(id, recipe);
        recipe += fmt::format(" {}", keys[id]);
      }
    }
    for (const int id : step.results) name(id, fmt::format("{} {}", recipe, keys[id]));
  }
  return keys;
}

// Leaves in `init` only the steps that lead to a `missing` value, and adds all that they write to those.
void trim_init(Executable& executable, const std::vector<Region>& found, std::set<int>& missing) {
  std::vector<Executable::Dispatch> steps;
  for (auto step = executable.init.rbegin(); step != executable.init.rend(); ++step) {
    if (std::ranges::none_of(step->results, [&](int id) { return missing.contains(id); })) continue;
    missing.insert(step->results.begin(), step->results.end());
    for (const int id : choose_variant(*step, {}).buffers()) {
      if (!found[id].memory) missing.insert(id);
    }
    steps.push_back(*step);
  }
  executable.init.assign(steps.rbegin(), steps.rend());
}

}  // namespace

Model ConstantPool::load(Executable executable, const Arrays& weights, const Identities& identities,
                         const Device& device) {
  std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
  std::map<int, uint64_t> keys = find_constant_keys(executable, weights, identities);
  const std::vector<bool> lasts = outlives_init(executable);
  std::erase_if(keys, [&](const auto& entry) { return !lasts[entry.first]; });

  std::vector<Region> regions(executable.values.size());
  std::set<int> missing;
  for (const auto& [id, key] : keys) {
    regions[id] = {constants_[key].lock(), 0, executable.values[id].type.bytes().evaluate({})};
    if (!regions[id].memory) missing.insert(id);
  }
  trim_init(executable, regions, missing);

  // Each has an allocation to itself, so that it keeps no other alive.
  for (const int id : missing) {
    if (!lasts[id]) continue;
    const Executable::Value& value = executable.values[id];
    regions[id] = value.storage == Executable::Storage::Weight
                      ? device.upload({weights.at(value.name).data})[0]
                      : device.allocate_regions({regions[id].size}, Place::Device)[0];
  }
  Model model(std::move(executable), weights, device, regions);
  for (const auto& [id, key] : keys) constants_[key] = regions[id].memory;
  return model;
}

}  // namespace rlxc
