#include "compiler/graph/evaluate.h"

#include "compiler/graph/composites.h"
#include "compiler/graph/reference.h"

namespace rlxc {
namespace {

ExactArray exact(const Array& array) {
  ExactArray result{array.dtype, array.shape, {}};
  for (int64_t i = 0; i < array.size(); ++i) result.elements.push_back(array.get(i));
  return result;
}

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
  std::vector<ExactArray> values;
  for (const Node& node : primitives.nodes) {
    const std::string& name = node.attributes.name;
    values.push_back(node.op == OpKind::Input    ? exact(inputs.at(name))
                     : node.op == OpKind::Weight ? exact(graph.weights.at(name).array)
                                                 : compute(node, bindings, values));
  }
  std::vector<Array> outputs;
  for (const Graph::Output& output : primitives.outputs) {
    const ExactArray& value = values[output.node];
    const Array& array = outputs.emplace_back(Array::zeros(value.dtype, value.shape));
    for (int64_t i = 0; i < array.size(); ++i) array.set(i, value.elements[i]);
  }
  return outputs;
}

}  // namespace rlxc
