#include <algorithm>

#include "tests/random/estimate.h"

namespace rlxc::trials {
namespace {

// The same trial with what its outputs do not need left out, and with the symbol `fixed`, if any, as a number.
Trial rebuilt(const Trial& trial, const std::string& fixed = "") {
  const Graph& old = trial.graph;
  std::vector<bool> live(old.size());
  for (const Graph::Output& output : old.outputs) live[output.node] = true;
  for (NodeId id = old.size(); id-- > 0;) {
    for (const NodeId input : old[id].inputs) live[input] = live[input] || live[id];
  }
  const auto fix = [&](const Dim& dim) {
    return dim.substitute([&](const Dim::Atom& symbol) {
      return symbol.name == fixed ? std::optional<Dim>(trial.runs[0].bindings.at(fixed)) : std::nullopt;
    });
  };

  Trial copy{{}, {}, trial.precision};
  std::ranges::remove_copy(old.symbols, std::back_inserter(copy.graph.symbols), fixed, &Symbol::name);
  for (const Run& run : trial.runs) copy.runs.push_back({run.bindings, {}});
  std::vector<NodeId> renamed(old.size());
  for (NodeId id = 0; id < old.size(); ++id) {
    if (!live[id]) continue;
    Node node = old[id];
    const std::string name = info(node.op).role == Role::Stored ? node.name() : "";
    for (NodeId& input : node.inputs) input = renamed[input];
    node.attributes.transform_dims(fix);
    renamed[id] = copy.graph.add(node.op, node.inputs, node.attributes).id;
    if (node.op == OpKind::Weight) copy.graph.weights[name] = old.weights.at(name);
    for (size_t run = 0; node.op == OpKind::Input && run < copy.runs.size(); ++run) {
      copy.runs[run].inputs[name] = trial.runs[run].inputs.at(name);
    }
  }
  for (const auto& [name, node] : old.outputs) copy.graph.outputs.push_back({name, renamed[node]});
  return copy;
}

// The node becomes an input that holds the evaluator's values.
void give(Trial& trial, NodeId id) {
  Node& node = trial.graph.nodes[id];
  std::string name = "given";
  while (trial.runs[0].inputs.contains(name)) name += "_";
  for (Run& run : trial.runs) {
    const ExactArray value = Estimator(trial.graph, run)[id].value;
    const Array& array = run.inputs[name] = Array::zeros(value.dtype, value.shape);
    for (int64_t i = 0; i < array.size(); ++i) array.set(i, value.elements[i]);
  }
  node.op = OpKind::Input;
  node.inputs = {};
  node.attributes = DeclarationAttrs{name, node.type};
}

void bypass(Graph& graph, NodeId id, NodeId by) {
  for (Node& node : graph.nodes) std::ranges::replace(node.inputs, id, by);
}

using Edit = std::function<void(Trial&)>;

// Each makes the trial smaller. The boldest come first.
std::vector<Edit> edits_of(const Trial& trial) {
  const Graph& graph = trial.graph;
  std::vector<Edit> edits;
  for (size_t run = 0; trial.runs.size() > 1 && run < trial.runs.size(); ++run) {
    edits.emplace_back([=](Trial& t) { t.runs = {t.runs[run]}; });
  }
  const auto is_computed = [&](NodeId id) { return !graph[id].inputs.empty() && graph[id].op != OpKind::Pack; };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_computed(id) || (graph.outputs.size() == 1 && graph.outputs[0].node == id)) continue;
    edits.emplace_back([=](Trial& t) { t.graph.outputs = {{"y", id}}; });
  }
  for (int output = 0; graph.outputs.size() > 2 && output < std::ssize(graph.outputs); ++output) {
    edits.emplace_back([=](Trial& t) { t.graph.outputs.erase(t.graph.outputs.begin() + output); });
  }
  for (const Symbol& symbol : trial.runs.size() == 1 ? graph.symbols : std::vector<Symbol>()) {
    edits.emplace_back([=](Trial& t) { t = rebuilt(t, symbol.name); });
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!is_computed(id) || std::ranges::count(graph.outputs, id, &Graph::Output::node) > 0) continue;
    edits.emplace_back([=](Trial& t) { give(t, id); });
    for (const NodeId input : graph[id].inputs) {
      if (graph[input].type == graph[id].type) edits.emplace_back([=](Trial& t) { bypass(t.graph, id, input); });
    }
  }
  return edits;
}

}  // namespace

Trial shrink(Trial trial, const Runner& runner) {
  Tally ignored;
  const Fault original = find_fault(trial, runner, ignored).value();
  const auto gist = [](const Fault& fault) { return fault.is_wrong_value ? "" : fault.text.substr(0, 12); };
  const auto keeps_fault = [&](const Edit& edit) {
    Trial smaller = trial;
    try {
      edit(smaller);
      smaller = rebuilt(smaller);
    } catch (const Error&) {
      return false;  // That is no graph: an input's extents cannot be expressions, for one.
    }
    const std::optional<Fault> fault = find_fault(smaller, runner, ignored);
    if (!fault || gist(*fault) != gist(original)) return false;
    trial = std::move(smaller);
    return true;
  };
  for (bool has_shrunk = true; has_shrunk;) has_shrunk = std::ranges::any_of(edits_of(trial), keeps_fault);
  return trial;
}

}  // namespace rlxc::trials
