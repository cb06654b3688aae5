#include "compiler/graph/collectives.h"

namespace rlxc {

Collective collective_of(const Graph& graph, const Node& node) {
  const auto [ranks, root, combine] = node.attrs<CollectiveAttrs>();
  return {static_cast<Collective::Kind>(static_cast<int>(node.op) - static_cast<int>(OpKind::AllReduce)),
          graph[node.inputs[0]].type, ranks, root,
          combine == OpKind::Min   ? Collective::Combine::Min
          : combine == OpKind::Max ? Collective::Combine::Max
                                   : Collective::Combine::Add};
}

TensorType infer_collective(const OpView& op) try {
  const OpKind combine = op.attributes().combine();
  if (combine != OpKind::Add && combine != OpKind::Min && combine != OpKind::Max) {
    throw Error("it cannot combine by {}", combine).fix("use add, min or max");
  }
  if (op.graph[op.node.inputs[0]].has_layout<Panels>())
    throw Error("its input is a pack").fix("pack its result instead");
  return collective_of(op.graph, op.node).result();
} catch (const Error& error) {
  throw error.within("{}", op.label());
}

Scalar refuse_collective(const Evaluation& /*evaluation*/, const Ints& /*index*/) {
  throw Error("the evaluator is one process, and cannot run a collective").fix("check the model without splitting it");
}

}  // namespace rlxc
