#include "compiler/graph/element_formula.h"

#include "compiler/graph/indexing.h"

namespace rlxc {
namespace {

constexpr int kMostFormulaVisits = 1000;  // A node is visited once for each path to it.

// A bool is 0 or 1.
class FormulaReader {
 public:
  explicit FormulaReader(const Graph& graph) : graph_(graph) {}

  std::optional<Dim> read(NodeId id, const Index& index) {
    using enum OpKind;
    const Node& node = graph_[id];
    if (++visits_ > kMostFormulaVisits || (node.type.dtype != DType::I64 && node.op != Less)) return {};
    if (node.op == Iota) return index[0];
    if (node.op == Extent) return node.attrs<ExtentAttrs>().value;
    if (node.op == Constant) return node.attrs<ConstantAttrs>().value.integer;
    if (node.op == Concat) return read_part(node, index);
    if (info(node.op).role == Role::View) return read(node.inputs[0], source_index(graph_, node, index));
    if (node.op != Add && node.op != Mul && node.op != Less && node.op != Select) return {};

    const auto operand = [&](size_t position) {
      return read(node.inputs[position], broadcast_index(graph_[node.inputs[position]].type.shape, index));
    };
    const std::optional<Dim> a = operand(0);
    if (!a) return {};
    if (node.op == Select) return operand(a == 1 ? 1 : 2);
    const std::optional<Dim> b = operand(1);
    if (!b) return {};
    if (node.op != Less) return node.op == Add ? *a + *b : *a * *b;
    if (proves_below(*a, *b)) return 1;
    return proves_at_most(*b, *a) ? std::optional<Dim>(0) : std::nullopt;
  }

 private:
  std::optional<Dim> read_part(const Node& concat, Index index) {
    Dim& position = index[concat.attrs<AxisAttrs>().axis];
    for (const NodeId part : concat.inputs) {
      const Dim& extent = graph_[part].type.shape[concat.attrs<AxisAttrs>().axis];
      if (proves_below(position, extent)) return read(part, index);
      if (!proves_at_most(extent, position)) break;
      position = position - extent;
    }
    return {};
  }

  const Graph& graph_;
  int visits_ = 0;
};

}  // namespace

std::optional<Dim> element_formula(const Graph& graph, NodeId id, const Index& index) {
  return FormulaReader(graph).read(id, index);
}

}  // namespace rlxc
