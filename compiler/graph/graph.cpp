#include "compiler/graph/graph.h"

#include <algorithm>

#include "compiler/graph/collectives.h"
#include "compiler/graph/control.h"
#include "compiler/graph/fold.h"
#include "compiler/graph/infer.h"
#include "compiler/graph/text_form.h"

namespace rlxc {

std::optional<NodeId> Node::overwritten() const {
  const std::optional<int> position = info(op).in_place_input;
  return position ? std::optional(inputs.at(*position)) : std::nullopt;
}

std::vector<Tensor> Tensor::inputs() const {
  std::vector<Tensor> tensors;
  for (const NodeId input : node().inputs) tensors.push_back({graph, input});
  return tensors;
}

Dim Graph::symbol(const Symbol& symbol) {
  const auto known = std::ranges::find(symbols, symbol.name, &Symbol::name);
  if (known != symbols.end()) return Dim(*known);
  if (symbol.range.min < 0 || symbol.range.min > symbol.range.max || symbol.divisor < 1) {
    throw Error("symbol '{}' has no possible value", symbol.name)
        .fix("give it a range LOW..HIGH with 0 <= LOW <= HIGH");
  }
  if (symbol.range.min < symbol.range.max) symbols.push_back(symbol);
  return Dim(symbol);
}

Tensor Graph::input(const std::string& name, const TensorType& type) {
  return add(OpKind::Input, {}, DeclarationAttrs{name, type});
}

Tensor Graph::state(const std::string& name, const TensorType& type) {
  return add(OpKind::State, {}, DeclarationAttrs{name, type});
}

Tensor Graph::setting(const std::string& name, const Shape& shape) {
  return apply(OpKind::Setting, {}, SettingAttrs{name, shape});
}

Tensor Graph::weight(const std::string& name, Weight weight) {
  const TensorType type = weight.array.type();
  std::string unique = name;
  while (unique.empty() || weights.contains(unique)) unique = fmt::format("{}#{}", unique, size());
  weights[unique] = std::move(weight);
  return add(OpKind::Weight, {}, WeightAttrs{{unique, type}});
}

Tensor Graph::add(OpKind op, std::vector<NodeId> inputs, Attributes attributes) {
  if (attributes.is<NoAttrs>()) attributes = info(op).default_attributes();
  Node node{op, std::move(inputs), std::move(attributes), {}, source, stage()};
  node.type = infer(OpView{*this, node});
  if (info(op).layout) node.layout = info(op).layout(node.attributes);
  node.results = infer_results(OpView{*this, node});
  if (op == OpKind::Result) node.stage = nodes[node.inputs[0]].stage;  // That is when it comes about.
  const Role role = info(op).role;
  const bool is_constant_weight = op == OpKind::Weight && !node.attrs<WeightAttrs>().is_mutable;
  node.is_constant = (is_constant_weight || (role != Role::Stored && role != Role::Effect && !is_collective(op))) &&
                     node.type.shape.is_static() && node.attributes.other_dims().is_static() &&
                     std::ranges::all_of(node.inputs, [&](NodeId input) { return nodes[input].is_constant; });
  if (is_control(op)) end_stage(node);
  nodes.push_back(std::move(node));
  return {this, size() - 1};
}

void Graph::end_stage(const Node& control) {
  if (control.op == OpKind::Repeat) {
    if (open_loops_.empty()) throw Error("repeat '{}' has no loop", control.source).fix("put a loop before it");
    std::fill(has_ended_.begin() + open_loops_.back(), has_ended_.end(), true);
    open_loops_.pop_back();
  }
  has_ended_.push_back(false);
  if (control.op == OpKind::Loop) open_loops_.push_back(stage());
}

bool Graph::is_in_scope(NodeId id) const {
  return !has_ended(nodes[id].stage) || nodes[id].is_constant || info(nodes[id].op).role == Role::Stored;
}

Tensor Graph::apply(OpKind op, const std::vector<Tensor>& inputs, const Attributes& attributes) {
  std::vector<Tensor> adapted;
  if (adapt_operands) adapt_operands(op, adapted = inputs, attributes);
  std::vector<NodeId> ids(inputs.size());
  std::ranges::transform(adapt_operands ? adapted : inputs, ids.begin(), &Tensor::id);
  if (info(op).role == Role::Effect) return add(op, std::move(ids), attributes);
  const std::string key = operation_text(op, ids, attributes);
  if (const auto known = known_nodes_.find(key); known != known_nodes_.end() && is_in_scope(known->second)) {
    return {this, known->second};
  }
  const Tensor plain = add(op, std::move(ids), attributes);
  const Tensor folded = fold(plain);
  return {this, known_nodes_[key] = folded ? folded.id : plain.id};
}

bool Graph::require(Requirement requirement, int stage) {
  requirement.stage = stage;
  const Dim &left = requirement.left, &right = requirement.right;
  const bool is_equality = requirement.is_equality;
  if (is_equality ? left == right : proves_at_most(left, right)) return true;
  if (proves_below(right, left) || (is_equality && proves_below(left, right))) return false;
  if (known_requirements_.insert(fmt::format("{} {} {} {}", left, is_equality, right, stage)).second) {
    requirements.push_back(std::move(requirement));
  }
  return true;
}

void Graph::remove_dead_nodes() {
  std::vector<bool> live(size());
  for (const Output& output : outputs) live[output.node] = true;
  for (NodeId id = size(); id-- > 0;) {
    live[id] = live[id] || nodes[id].op == OpKind::Input || has_effect(*this, nodes[id]);
    for (const NodeId input : nodes[id].inputs) live[input] = live[input] || live[id];
  }
  std::vector<NodeId> renamed(size());
  std::deque<Node> kept;
  for (NodeId id = 0; id < size(); ++id) {
    if (!live[id] && nodes[id].op == OpKind::Weight) weights.erase(nodes[id].name());
    if (!live[id]) continue;
    for (NodeId& input : nodes[id].inputs) input = renamed[input];
    renamed[id] = static_cast<NodeId>(kept.size());
    kept.push_back(std::move(nodes[id]));
  }
  for (Output& output : outputs) output.node = renamed[output.node];
  nodes = std::move(kept);
  known_nodes_.clear();
}

Graph rewrite(const Graph& graph, const std::function<Tensor(Tensor)>& rule) {
  Graph result;
  result.symbols = graph.symbols;
  result.weights = graph.weights;
  for (const Requirement& requirement : graph.requirements) result.require(requirement, requirement.stage);
  std::vector<Tensor> values;
  for (const Node& node : graph.nodes) {
    std::vector<Tensor> inputs(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), [&](NodeId input) { return values[input]; });
    result.source = node.source;
    const Tensor copy = result.apply(node.op, inputs, node.attributes);
    const Tensor replacement = rule(copy);
    values.push_back(replacement ? replacement : copy);
  }
  for (const auto& [name, node] : graph.outputs) result.output(name, values[node]);
  result.remove_dead_nodes();
  return result;
}

void verify(const Graph& graph) {
  Graph copy;
  std::set<std::string> names;
  const auto check_unique = [&](std::string_view role, const std::string& name) {
    if (!names.insert(fmt::format("{} {}", role, name)).second) {
      throw Error("there is more than one {} '{}'", role, name).fix("give each its own name");
    }
  };
  for (const Node& node : graph.nodes) {
    copy.source = node.source;
    const TensorType& type = copy.add(node.op, node.inputs, node.attributes).node().type;
    if (type != node.type) {
      throw Error("{} '{}' is declared {} but gives {}", node.op, node.source, node.type, type)
          .fix("declare it {}", type);
    }
    if (info(node.op).role == Role::Stored) check_unique(info(node.op).name, node.name());
    if (const auto state = node.overwritten()) check_unique("update of", graph[*state].name());
    if (const auto state = info(node.op).carried_input) check_unique("update of", graph[node.inputs[*state]].name());
  }
  for (const auto& [name, node] : graph.outputs) {
    check_unique("output", name);
    if (node < 0 || node >= graph.size()) throw Error("output '{}' is not a node", name).fix("name an existing node");
    if (!graph[node].results.empty()) {
      throw Error("output '{}' is a node with several results", name).fix("pick one with `result`");
    }
    if (copy.is_in_scope(node) && info(graph[node].op).role != Role::Effect) continue;
    throw Error("output '{}' has no value when the graph ends", name).fix("assign it to a variable, and output that");
  }
  find_controls(graph);
  if (graph.outputs.empty()) throw Error("the model has no outputs").fix("mark at least one value as an output");
}

}  // namespace rlxc
