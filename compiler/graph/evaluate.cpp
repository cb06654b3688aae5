#include "compiler/graph/evaluate.h"

#include <algorithm>

#include "compiler/graph/composites.h"
#include "compiler/graph/reference.h"

namespace rlxc {
namespace {

ExactArray exact(const Array& array) {
  ExactArray result{array.dtype, array.shape, {}};
  result.elements.reserve(array.size());
  for (int64_t i = 0; i < array.size(); ++i) result.elements.push_back(array.get(i));
  return result;
}

bool is_given(const Node& node) { return node.op == OpKind::Input || node.op == OpKind::Weight; }

Bindings bind_symbols(const Graph& graph, const Arrays& inputs) {
  Bindings bindings;
  for (const Symbol& symbol : graph.symbols) bindings[symbol.name] = symbol.range.min;
  for (const Node& node : graph.nodes) {
    for (int axis = 0; node.op == OpKind::Input && axis < node.type.shape.rank(); ++axis) {
      const Dim::Atom* symbol = node.type.shape[axis].as_atom();
      if (symbol) bindings[symbol->name] = inputs.at(node.attributes.name).shape.at(axis);
    }
  }
  return bindings;
}

ExactArray compute(const Node& node, const Bindings& bindings, const std::vector<ExactArray>& values) {
  Evaluation e{node.attributes,
               bindings,
               {},
               node.type.dtype,
               node.type.shape.evaluate(bindings),
               node.attributes.starts.evaluate(bindings)};
  for (const NodeId input : node.inputs) e.inputs.push_back(&values[input]);
  const OpInfo& row = info(node.op);
  if (row.role == Role::Stored) return exact(Array::zeros(e.dtype, e.shape));
  ExactArray result{e.dtype, e.shape, {}};
  for_each_index(e.shape, [&](const Ints& index) {
    result.elements.push_back(row.element ? row.element(e[0].dtype, e[0].at(index), e.inputs.back()->at(index))
                                          : row.reference(e, index));
  });
  return result;
}

}  // namespace

std::vector<Array> evaluate(const Graph& graph, const Arrays& inputs) {
  const Graph primitives = rewrite(graph, decompose);
  const Bindings bindings = bind_symbols(graph, inputs);
  std::vector<NodeId> last_use(primitives.size());
  for (NodeId id = 0; id < primitives.size(); ++id) {
    for (const NodeId input : primitives[id].inputs) last_use[input] = id;
  }
  for (const Graph::Output& output : primitives.outputs) last_use[output.node] = primitives.size();

  // Exact values are large, so each is made just before its first use, and dropped after its last.
  std::vector<ExactArray> values(primitives.size());
  const auto load = [&](NodeId id) {
    const Node& node = primitives[id];
    if (!is_given(node) || !values[id].elements.empty()) return;
    const std::string& name = node.attributes.name;
    values[id] = exact(node.op == OpKind::Input ? inputs.at(name) : graph.weights.at(name).array);
  };
  for (NodeId id = 0; id < primitives.size(); ++id) {
    const Node& node = primitives[id];
    if (is_given(node)) continue;
    std::ranges::for_each(node.inputs, load);
    values[id] = compute(node, bindings, values);
    for (const NodeId input : node.inputs) {
      if (last_use[input] == id) values[input] = {};
    }
  }

  std::vector<Array> outputs;
  for (const Graph::Output& output : primitives.outputs) {
    load(output.node);
    const ExactArray& value = values[output.node];
    const Array& array = outputs.emplace_back(Array::zeros(value.dtype, value.shape));
    for (int64_t i = 0; i < array.size(); ++i) array.set(i, value.elements[i]);
  }
  return outputs;
}

}  // namespace rlxc
