#pragma once

#include <span>

#include "compiler/kernel/ir.h"

namespace rlxc {

// A rewrite never fails and keeps the kernel's meaning. Floats are never reassociated or contracted.
struct Rewrite {
  std::string_view name;
  Kernel (*apply)(const Kernel&);
};

std::span<const Rewrite> descriptor_rewrites();
std::span<const Rewrite> program_rewrites();  // The same, but buffer declarations stay.

struct RewriteStats {
  struct Size {
    size_t ops = 0, bindings = 0, literals = 0;  // Ops and literals of the top body.
    bool operator==(const Size&) const = default;
  };
  Size before, after;
  int rounds = 0;
  bool converged = true;  // The result is valid either way.

  size_t ops_removed() const { return before.ops - std::min(before.ops, after.ops); }
  size_t bindings_dropped() const { return before.bindings - std::min(before.bindings, after.bindings); }
  bool no_change() const { return before == after; }
  void merge(const RewriteStats& other);
};

std::string to_string(const RewriteStats& stats);

// Repeats the rewrites until nothing changes, for 4 rounds at most. `check` is called after each.
RewriteStats optimise(Kernel& kernel, std::span<const Rewrite> rewrites,
                      const std::function<void(std::string_view)>& check = {});

Kernel simplify(const Kernel& kernel);
Kernel collapse_control(const Kernel& kernel);
Kernel fuse_loops(const Kernel& kernel);
Kernel forward_values(const Kernel& kernel);
Kernel share_and_hoist(const Kernel& kernel);
Kernel remove_dead_code(const Kernel& kernel);

}  // namespace rlxc
