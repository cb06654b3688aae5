#include "compiler/kernel/rewrites.h"

#include <set>

#include "runtime/base/error.h"

namespace rlxc {
namespace {

constexpr int kMaxRounds = 4;

Kernel drop_unused_bindings(const Kernel& kernel) {
  std::set<uint32_t> used;
  walk(kernel.body, [&](const Op& op) {
    for (size_t i = 0; i < op.operands.size(); ++i) {
      if (info(op.code).operand_kind(i) == 'S') used.insert(op.operands[i]);
    }
  });
  Kernel result = kernel;
  std::erase_if(result.bindings,
                [&](const Binding& binding) { return binding.is_local() && !used.contains(binding.slot); });
  return result;
}

// Control first, since unrolling feeds the folding; then folding, which feeds the sharing.
constexpr auto kRewrites = std::to_array<Rewrite>({
    {"collapse-control", collapse_control},
    {"forward-values", forward_values},
    {"simplify", simplify},
    {"share-and-hoist", share_and_hoist},
    {"fuse-loops", fuse_loops},
    {"remove-dead-code", remove_dead_code},
    {"drop-unused-bindings", drop_unused_bindings},
});

RewriteStats::Size size_of(const Kernel& kernel) {
  return {kernel.body.ops.size(), kernel.bindings.size(), kernel.body.literals.size()};
}

}  // namespace

std::span<const Rewrite> descriptor_rewrites() { return kRewrites; }

std::span<const Rewrite> program_rewrites() { return descriptor_rewrites().first(kRewrites.size() - 1); }

RewriteStats optimise(Kernel& kernel, std::span<const Rewrite> rewrites,
                      const std::function<void(std::string_view)>& check) {
  RewriteStats stats{.before = size_of(kernel), .converged = false};
  for (uint64_t hash = content_hash(kernel); !stats.converged && stats.rounds < kMaxRounds; ++stats.rounds) {
    for (const Rewrite& rewrite : rewrites) {
      kernel = rewrite.apply(kernel);
      if (check) check(rewrite.name);
    }
    const uint64_t previous = std::exchange(hash, content_hash(kernel));
    stats.converged = previous == hash;
  }
  stats.after = size_of(kernel);
  return stats;
}

void RewriteStats::merge(const RewriteStats& other) {
  for (const auto& [sum, part] : {std::pair{&before, &other.before}, {&after, &other.after}}) {
    *sum = {sum->ops + part->ops, sum->bindings + part->bindings, sum->literals + part->literals};
  }
  rounds += other.rounds;
  converged = converged && other.converged;
}

std::string to_string(const RewriteStats& stats) {
  return fmt::format("ops {} -> {}, bindings {} -> {}, literals {} -> {}, {} after {} rounds", stats.before.ops,
                     stats.after.ops, stats.before.bindings, stats.after.bindings, stats.before.literals,
                     stats.after.literals, stats.converged ? "converged" : "not converged", stats.rounds);
}

}  // namespace rlxc
