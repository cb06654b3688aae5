#include "compiler/passes/propagate_nans.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/build.h"

namespace rlxc {
namespace {

bool may_lose_nan(const Node& node) {
  return (node.op == OpKind::AllReduce || node.op == OpKind::ReduceScatter) && is_float(node.type.dtype) &&
         node.attrs<CollectiveAttrs>().combine != OpKind::Add;
}

Tensor restore_nans(Tensor y) {
  if (!may_lose_nan(y.node())) return {};
  const Tensor nans = cast(is_nan(y.input(0)), DType::I32);
  const Tensor counts = collective(y.node().op, nans, {.ranks = y.node().attrs<CollectiveAttrs>().ranks});
  return select(cast(counts, DType::Bool), like(y, NAN), y);
}

}  // namespace

Graph propagate_nans(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, may_lose_nan) ? rewrite(graph, restore_nans) : graph;
}

}  // namespace rlxc
