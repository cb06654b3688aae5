#include "compiler/graph/evaluate.h"

#include <algorithm>

#include "compiler/graph/composites.h"
#include "compiler/graph/control.h"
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
      if (symbol) bindings[symbol->name] = inputs.at(node.name()).shape.at(axis);
    }
  }
  return bindings;
}

class Evaluator {
 public:
  Evaluator(const Graph& graph, const Arrays& inputs, const Observer& observe)
      : graph_(graph),
        inputs_(inputs),
        observe_(observe),
        bindings_(bind_symbols(graph, inputs)),
        controls_(find_controls(graph)),
        trips_left_(controls_.size()),
        last_use_(graph.size()),
        values_(graph.size()) {
    // What a later stage reads, a loop may read again.
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const NodeId input : graph[id].inputs) {
        const bool lasts = graph[input].stage != graph[id].stage || graph[input].op == OpKind::Variable;
        last_use_[input] = lasts ? graph.size() : id;
      }
    }
    for (const Graph::Output& output : graph.outputs) last_use_[output.node] = graph.size();
  }

  std::vector<ExactArray> run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const bool jumps = graph_[id].op == OpKind::Loop || graph_[id].op == OpKind::Repeat;
      if (!jumps) run_node(id);
      if (is_control(graph_[id].op)) id = follow(graph_[id]);
    }
    std::vector<ExactArray> outputs;
    for (const Graph::Output& output : graph_.outputs) {
      load(output.node);
      outputs.push_back(values_[output.node]);
    }
    return outputs;
  }

 private:
  // Exact values are large, so each is made just before its first use, and dropped after its last.
  void load(NodeId id) {
    const Node& node = graph_[id];
    if (!is_given(node) || !values_[id].elements.empty()) return;
    const std::string& name = node.name();
    values_[id] = exact(node.op == OpKind::Input ? inputs_.at(name) : graph_.weights.at(name).array);
  }

  ExactArray compute(const Node& node) const {
    Evaluation e(node, bindings_);
    for (const NodeId input : node.inputs) e.inputs.push_back(&values_[input]);
    if (info(node.op).role == Role::Stored) return exact(Array::zeros(e.dtype, e.shape));
    ExactArray result = evaluate_primitive(node.op, e);
    if (observe_) observe_(graph_, node, e, result);
    return result;
  }

  void run_node(NodeId id) {
    const Node& node = graph_[id];
    if (is_given(node) || node.op == OpKind::Variable) return;
    for (const NodeId input : node.inputs) load(input);
    values_[id] = compute(node);
    if (const auto target = node.overwritten(); target && has_effect(graph_, node)) values_[*target] = values_[id];
    for (const NodeId input : node.inputs) {
      if (last_use_[input] == id) values_[input] = {};
    }
  }

  // Returns the node after which to go on.
  NodeId follow(const Node& node) {
    const auto& [id, partner, moves, symbols, extents] = controls_[node.stage];
    const int64_t count = node.op == OpKind::Measure ? 0 : node.attrs<CountAttrs>().count.evaluate(bindings_);
    Ints sizes = extents.evaluate(bindings_);
    for (const Scalar& measured : values_[id].elements) sizes.push_back(measured.integer);
    for (int i = 0; i < symbols.rank(); ++i) bindings_[symbols[i].as_atom()->name] = sizes[i];
    for (const auto& [from, to] : moves) values_[to] = values_[from];
    if (node.op == OpKind::Repeat) return --trips_left_[partner] > 0 && count != 0 ? controls_[partner].node : id;
    trips_left_[node.stage] = count;
    if (node.op == OpKind::Measure || count > 0) return id;
    // What is fixed belongs to no loop.
    for (NodeId skipped = id; skipped < controls_[partner].node; ++skipped) {
      if (graph_[skipped].is_constant) run_node(skipped);
    }
    return controls_[partner].node;
  }

  const Graph& graph_;
  const Arrays& inputs_;
  const Observer& observe_;
  Bindings bindings_;
  std::vector<ControlNode> controls_;
  Ints trips_left_;
  std::vector<NodeId> last_use_;
  std::vector<ExactArray> values_;
};

}  // namespace

ExactArray evaluate_primitive(OpKind primitive, const Evaluation& e) {
  const OpInfo& row = info(primitive);
  ExactArray result{e.dtype, e.shape, {}};
  for_each_index(e.shape, [&](const Ints& index) {
    result.elements.push_back(row.element ? row.element(e[0].dtype, e[0].at(index), e.inputs.back()->at(index))
                                          : row.reference(e, index));
  });
  return result;
}

Array to_array(const ExactArray& value) {
  Array array = Array::zeros(value.dtype, value.shape);
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, value.elements[i]);
  return array;
}

std::vector<ExactArray> evaluate_exactly(const Graph& graph, const Arrays& inputs, const Observer& observe) {
  return Evaluator(rewrite(graph, decompose), inputs, observe).run();
}

std::vector<Array> evaluate(const Graph& graph, const Arrays& inputs) {
  std::vector<Array> outputs;
  for (const ExactArray& value : evaluate_exactly(graph, inputs)) outputs.push_back(to_array(value));
  return outputs;
}

}  // namespace rlxc
