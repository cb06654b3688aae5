#include "compiler/schedule/common/variant.h"

#include <algorithm>

namespace rlxc {

std::vector<BufferId> Scheduled::writes() const {
  std::vector<BufferId> written;
  for (auto next = buffers.begin(); const Binding& binding : program->bindings) {
    if (binding.is_local()) continue;
    if (binding.access != Access::Read) written.push_back(*next);
    ++next;
  }
  return written;
}

Workspace Variant::add_workspace(const TensorType& type) {
  workspace.push_back(type);
  return {workspace.size() - 1, type};
}

void Variant::add_launch(Scheduled launch) {
  when = when && launch.needs;
  launches.push_back(std::move(launch));
}

bool is_reachable(const std::vector<Variant>& earlier, const Condition& when) {
  return !when.is_never() &&
         std::ranges::none_of(earlier, [&](const Variant& other) { return when.implies(other.when); });
}

// In this order, the first pair that applies is made of the first that applies in each list.
std::vector<Variant> in_sequence(const std::vector<Variant>& first, const std::vector<Variant>& second) {
  if (first.empty() || second.empty()) return first.empty() ? second : first;
  std::vector<Variant> pairs;
  for (const Variant& a : first) {
    for (const Variant& b : second) {
      const Condition when = a.when && b.when;
      if (!is_reachable(pairs, when)) continue;
      Variant& pair = pairs.emplace_back(a);
      pair.when = when;
      pair.workspace.insert(pair.workspace.end(), b.workspace.begin(), b.workspace.end());
      for (const Scheduled& launch : b.launches) {
        for (BufferId& buffer : pair.launches.emplace_back(launch).buffers) {
          if (Workspace* own = std::get_if<Workspace>(&buffer)) own->number += a.workspace.size();
        }
      }
    }
  }
  return pairs;
}

}  // namespace rlxc
