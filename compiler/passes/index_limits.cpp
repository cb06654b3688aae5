#include "compiler/passes/index_limits.h"

#include <algorithm>

#include "compiler/graph/index_checks.h"

namespace rlxc {

std::vector<IndexLimit> limit_indices(Graph& graph) {
  std::vector<IndexLimit> limits;
  const auto add = [&](const Node& node, Tensor indices, const IndexAttrs& range) {
    // A bad input is refused as the run starts, if the limit is known then and sure to matter.
    const bool is_early = indices.is(OpKind::Input) && range.limit.is_constant() && !graph.has_ended(node.stage);
    const int stage = is_early ? 0 : node.stage;
    const auto covers_it = [&](const IndexLimit& known) {
      return known.indices == indices.id && known.stage == stage && proves_at_most(known.range.limit, range.limit) &&
             (range.counts_from_end || !known.range.counts_from_end);
    };
    if (std::ranges::none_of(limits, covers_it)) limits.push_back({indices.id, range, node.source, stage});
  };
  for (const Node& node : graph.nodes) {
    if (node.op == OpKind::CheckIndices) add(node, {&graph, node.inputs[0]}, node.attrs<IndexAttrs>());
    if (node.op != OpKind::Gather || graph.has_ended(node.stage)) continue;
    IndexAttrs range{graph[node.inputs[0]].type.shape[node.attrs<AxisAttrs>().axis], true};
    const Tensor indices = origin_of_indices({&graph, node.inputs[1]}, range);
    if (indices.is(OpKind::Input) && (node.stage == 0 || range.limit.is_constant())) add(node, indices, range);
    if (!indices.is(OpKind::Iota)) continue;
    const Requirement fit = positions_fit(indices, range.limit, node.source);
    if (graph.require(fit, node.stage)) continue;
    throw Error("{}, but there are {} and it has {}", fit.reason, fit.left, fit.right).fix("use a shorter input");
  }
  return limits;
}

}  // namespace rlxc
