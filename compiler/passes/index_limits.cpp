#include "compiler/passes/index_limits.h"

namespace rlxc {

std::map<NodeId, IndexLimit> limit_indices(Graph& graph) {
  std::map<NodeId, IndexLimit> limits;
  for (const Node& node : graph.nodes) {
    if (node.op != OpKind::Gather) continue;
    const Dim limit = graph[node.inputs[0]].type.shape[node.attrs<AxisAttrs>().axis];
    Tensor indices{&graph, node.inputs[1]};
    const bool is_unsigned = !is_signed(indices.dtype());
    while (indices.is(OpKind::Reshape) || indices.is(OpKind::Transpose) || indices.is(OpKind::Broadcast) ||
           (indices.is(OpKind::Cast) && is_signed(indices.input(0).dtype()))) {
      indices = indices.input(0);
    }
    // The inputs are checked as a run starts, when the limit must be known and sure to matter.
    if (indices.is(OpKind::Input) && (node.stage == 0 || (limit.is_constant() && !graph.has_ended(node.stage)))) {
      IndexLimit& known = limits.try_emplace(indices.id, limit, false).first->second;
      known = {min(known.limit, limit), known.is_unsigned || is_unsigned};
    }
    const std::string reason = fmt::format("gather '{}': positions must lie within the table", node.source);
    if (indices.is(OpKind::Iota) && !graph.require({indices.shape()[0], limit, false, reason}, node.stage)) {
      throw Error("{}, but there are {} and it has {}", reason, indices.shape()[0], limit).fix("use a shorter input");
    }
  }
  return limits;
}

}  // namespace rlxc
