#pragma once

// What a schedule returns: the ways to compute a group. The first whose condition holds runs, and the last always may.

#include <variant>

#include "compiler/graph/graph.h"
#include "compiler/kernel/ir.h"
#include "compiler/schedule/common/condition.h"

namespace rlxc {

// Memory that one launch of a variant leaves for a later one. It starts out holding anything.
struct Workspace {
  size_t number;
  TensorType type;
  bool operator==(const Workspace&) const = default;
};

// A node of the group that a launch stores, and that is no output, is a workspace too.
using BufferId = std::variant<NodeId, Workspace>;

// One launch of a Program.
struct Scheduled {
  std::string name;
  std::shared_ptr<const Program> program;
  Shape grid, scalars;
  std::vector<BufferId> buffers;  // For the Program's bindings, in order.
  Condition needs = {};           // It is wrong for other shapes.

  std::vector<BufferId> writes() const;
};

struct Variant {
  Variant() = default;
  Variant(Scheduled launch) { add_launch(std::move(launch)); }

  Workspace add_workspace(const TensorType& type);
  void add_launch(Scheduled launch);  // Its needs join the condition.

  Condition when;
  std::vector<TensorType> workspace;
  std::vector<Scheduled> launches;
};

// Whether a variant with this condition could be chosen, if it followed those.
bool is_reachable(const std::vector<Variant>& earlier, const Condition& when);

// For every shape, what `first` would launch and then what `second` would. An empty list launches nothing.
std::vector<Variant> in_sequence(const std::vector<Variant>& first, const std::vector<Variant>& second);

}  // namespace rlxc
