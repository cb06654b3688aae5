#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace rlxc {

// The numbers in one group's schedule that the tuner may change. Every combination that is offered must be right for
// every shape, though it may be slow or not fit the device.
struct Knobs {
  using Values = std::map<std::string, int>;

  // A value that is not on offer, as in a record from another release, gives the default.
  int pick(const std::string& name, int standard, std::vector<int> others) {
    if (std::ranges::count(others, standard) == 0) others.push_back(standard);
    const std::vector<int>& options = offered[name] = std::move(others);
    const auto wish = wanted.find(name);
    return wish != wanted.end() && std::ranges::count(options, wish->second) > 0 ? wish->second : standard;
  }

  Values wanted = {};
  std::map<std::string, std::vector<int>> offered = {};
};

}  // namespace rlxc
