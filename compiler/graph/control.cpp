#include "compiler/graph/control.h"

#include <algorithm>

#include "compiler/graph/build.h"

namespace rlxc {
namespace {

void add_move(const Graph& graph, NodeId assign, const std::map<std::string, NodeId>& variables, ControlNode& control) {
  const auto& [dtype, shape] = graph[assign].type;
  const std::string& name = graph[assign].name();
  const auto unfit = [&] {
    return Error("there is no variable '{}' that can hold {}", name, graph[assign].type)
        .fix("declare one of that type, with a symbol for each extent that changes");
  };
  if (!variables.contains(name)) throw unfit();
  const TensorType& declared = graph[variables.at(name)].type;
  if (declared.dtype != dtype || declared.shape.rank() != shape.rank()) throw unfit();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (declared.shape[axis] == shape[axis]) continue;
    if (!declared.shape[axis].is_symbol()) throw unfit();
    control.symbols.push_back(declared.shape[axis]);
    control.extents.push_back(shape[axis]);
  }
  control.moves.emplace_back(assign, variables.at(name));
}

// The inputs' memory is laid out once.
void check_spares_inputs(const Graph& graph, const std::vector<ControlNode>& controls) {
  for (const Node& input : graph.nodes) {
    if (input.op != OpKind::Input) continue;
    for (const ControlNode& control : controls) {
      if (std::ranges::find_first_of(control.symbols, input.type.shape) == control.symbols.end()) continue;
      throw Error("node '{}' sets an extent of input '{}'", graph[control.node].source, input.name())
          .fix("give it a symbol of its own");
    }
  }
}

}  // namespace

bool has_effect(const Graph& graph, const Node& node) {
  const std::optional<NodeId> target = node.overwritten();
  return info(node.op).role == Role::Effect || node.op == OpKind::Variable ||
         (target && graph[*target].op == OpKind::Variable);
}

Dim new_symbol(Graph& graph, Range range) {
  std::string name = fmt::format("size{}", graph.symbols.size());
  while (std::ranges::count(graph.symbols, name, &Symbol::name) > 0) name += '_';
  return graph.symbol({name, range});
}

Tensor declare_variable(Graph& graph, const std::string& name, const TensorType& type) {
  return graph.apply(OpKind::Variable, {}, DeclarationAttrs{name, type});
}

void assign_variable(const std::string& name, Tensor value) { make(OpKind::Assign, {value}, NameAttrs{name}); }
void begin_loop(Graph& graph, const Dim& trips) { graph.apply(OpKind::Loop, {}, CountAttrs{trips}); }
void end_loop(Graph& graph, const Dim& goes_on) { graph.apply(OpKind::Repeat, {}, CountAttrs{goes_on}); }

Shape measure(Tensor counts, Range range) {
  const Dim size = counts.shape().elements();
  range.max = std::clamp<int64_t>(range.max, range.min + 1, INT32_MAX);  // With one value it would be no symbol.
  Shape symbols;
  while (symbols.rank() < size.offset()) symbols.push_back(new_symbol(*counts.graph, range));
  make(OpKind::Measure, {reshape(cast(counts, DType::I64), {size})}, MeasureAttrs{symbols});
  return symbols;
}

std::vector<ControlNode> find_controls(const Graph& graph) {
  std::map<std::string, NodeId> variables;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == OpKind::Variable) variables[graph[id].name()] = id;
  }
  std::vector<ControlNode> controls;
  std::vector<int> open;
  ControlNode next{};
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == OpKind::Assign) add_move(graph, id, variables, next);
    if (node.op == OpKind::Measure) controls.push_back({.node = id, .symbols = node.attrs<MeasureAttrs>().symbols});
    if (node.op == OpKind::Loop) open.push_back(node.stage);
    if (node.op == OpKind::Repeat) {
      next.partner = open.back();
      controls[open.back()].partner = node.stage;
      open.pop_back();
    }
    if (node.op != OpKind::Loop && node.op != OpKind::Repeat) continue;
    next.node = id;
    controls.push_back(std::exchange(next, {}));
  }
  if (!open.empty() || !next.moves.empty()) {
    throw Error("the graph ends within a loop, or with an assignment").fix("end each loop with a repeat");
  }
  check_spares_inputs(graph, controls);
  return controls;
}

}  // namespace rlxc
