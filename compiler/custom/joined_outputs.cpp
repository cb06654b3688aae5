#include "compiler/custom/joined_outputs.h"

#include <algorithm>

#include "compiler/custom/apply.h"
#include "compiler/graph/build.h"
#include "compiler/kernel/builder.h"

namespace rlxc::custom {
namespace {

Tensor to_bytes(Tensor x) {
  const int size = size_of(x.dtype());
  if (size == 1) return cast(x, DType::U8);
  const Tensor bits = bitcast(reshape(x, {x.shape().elements(), 1}), unsigned_like(x.dtype()));
  return cast(bits >> (cast(iota(*x.graph, {size}, 0), bits.dtype()) << 3), DType::U8);
}

Tensor join_outputs(const std::vector<Tensor>& outputs) {
  const bool is_mixed = std::ranges::any_of(outputs, [&](Tensor x) { return x.dtype() != outputs[0].dtype(); });
  std::vector<Tensor> parts;
  Dim end;
  const auto append = [&](Tensor x) {
    parts.push_back(reshape(x, {x.shape().elements()}));
    end = end + x.shape().elements();
  };
  for (const Tensor x : outputs) {
    const int size = size_of(x.dtype());
    if (is_mixed) append(broadcast(constant(*x.graph, DType::U8, {}), {ceil_div(end, size) * size - end}));
    append(is_mixed ? to_bytes(x) : x);
  }
  return concat(parts, 0);
}

bool is_joined(const Node& node) {
  return node.op == OpKind::Custom && node.results.empty() &&
         Definition(node.attrs<CustomAttrs>().text).outputs.size() > 1;
}

}  // namespace

Graph migrate_joined_outputs(Graph graph) {
  if (std::ranges::none_of(graph.nodes, is_joined)) return graph;
  return rewrite(graph, [](Tensor y) -> Tensor {
    if (!is_joined(y.node())) return {};
    // A node that does not fit its kernel stays, and is refused when it is scheduled.
    const auto& attrs = y.attrs<CustomAttrs>();
    const Definition kernel(attrs.text);
    if (attrs.parameters.rank() != std::ssize(kernel.parameters)) return {};
    const Tensor joined = join_outputs(add_node(*y.graph, Instance(kernel, attrs.parameters), y.inputs()));
    return joined.node().type == y.node().type ? joined : Tensor();
  });
}

}  // namespace rlxc::custom
