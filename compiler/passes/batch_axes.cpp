#include "compiler/passes/batch_axes.h"

#include <algorithm>

#include "compiler/graph/build.h"
#include "compiler/graph/element_formula.h"
#include "runtime/base/draw.h"

namespace rlxc {
namespace {

// Where a value has the batch. Reshapes merge it with its neighbours, so position i along `axis` belongs to row
// i / run % batch: in [tokens * batch * heads, features], the axis is 0 and a run is `heads` long.
struct Rows {
  int axis;
  Dim run;

  friend bool operator==(const Rows&, const Rows&) = default;
};

// The axis of a node's result that an axis of one of its inputs becomes, if the node keeps its positions apart.
std::optional<int64_t> carried_axis(const Node& node, size_t position, int axis, int rank) {
  using enum OpKind;
  const int result_rank = node.type.shape.rank(), from_back = axis - rank, aligned = result_rank + from_back;
  const auto keep_if = [&](bool is_apart) { return is_apart ? std::optional<int64_t>(aligned) : std::nullopt; };
  if (info(node.op).role == Role::Elementwise) return aligned;
  // clang-format off
  switch (node.op) {
    case Broadcast: case Pack: return aligned;
    case Transpose: return inverse(node.attrs<TransposeAttrs>().axes)[axis];
    case Slice: return keep_if(node.attrs<SliceAttrs>().starts[axis] == 0 && node.attrs<SliceAttrs>().steps[axis] == 1);
    case Pad: return keep_if(node.attrs<PadAttrs>().starts[axis] == 0);
    case Concat: return keep_if(axis != node.attrs<AxisAttrs>().axis);
    case Update: return keep_if(axis != node.attrs<UpdateAttrs>().axis);
    case Scan: return keep_if(axis != node.attrs<ScanAttrs>().axis);
    case Reduce: return keep_if(std::ranges::count(node.attrs<ReduceAttrs>().axes, axis) == 0);
    case Gather: {
      const int64_t gathered = node.attrs<AxisAttrs>().axis;
      if (position == 1) return gathered + axis;
      return axis < gathered ? axis : keep_if(axis > gathered);
    }
    case Scatter: return keep_if(from_back != -2);
    case Sort: case Softmax: case LayerNorm: case RmsNorm: case Rope: case Quantize: case FromBytes:
      return keep_if(from_back != -1);
    case MatMul: return position == kChoices ? aligned - 1 : keep_if(from_back != (position == 0 ? -1 : -2));
    case Fourier: case Attention: return keep_if(from_back < -2);
    case CausalConv: case DeltaRule: case Paged:
      return axis == 0 && result_rank > 2 ? std::optional<int64_t>(0) : keep_if(from_back < -2);
    case Conv: case DepthwiseConv: case Pool: case ToTiles: case FromTiles:
      return (position == 0 || (position == 1 && node.op == FromTiles)) && axis == 0 ? std::optional<int64_t>(0) : std::nullopt;
    default: return {};
  }
  // clang-format on
}

class RowTracer {
 public:
  RowTracer(const Graph& graph, const Dim& batch) : graph_(graph), batch_(batch), names_{batch.as_atom()->name} {
    // A model with several inputs may give each a symbol of its own, and then require them to be equal.
    for (size_t known = 0; std::exchange(known, names_.size()) != names_.size();) {
      for (const auto& [left, right, is_equality, reason, stage, presumption] : graph.requirements) {
        if (!is_equality || !left.is_symbol() || !right.is_symbol() || !(varies(left) || varies(right))) continue;
        names_.insert({left.as_atom()->name, right.as_atom()->name});
      }
    }
  }

  std::optional<Ints> trace() {
    if (!std::ranges::all_of(graph_.requirements, [&](const Requirement& fact) { return holds_for_fewer(fact); })) {
      return {};
    }
    Ints axes;
    const std::vector<bool> matters = find_contributors();
    for (const Node& node : graph_.nodes) {
      if (!matters[rows_.size()]) {
        rows_.emplace_back();
        counts_rows_.push_back(false);
        continue;
      }
      if (!follow(node)) return {};
      if (node.op == OpKind::Input) axes.push_back(rows_.back() ? rows_.back()->axis : -1);
    }
    for (const Graph::Output& output : graph_.outputs) {
      const std::optional<Rows>& rows = rows_[output.node];
      if (counts_rows_[output.node]) return {};
      if (rows && rows->run * batch_ != extent(graph_[output.node], rows->axis)) return {};
      axes.push_back(rows ? rows->axis : -1);
    }
    return axes;
  }

 private:
  // The inputs, and what the outputs come from. Checks of indices mix the rows, but each rank may check its own.
  std::vector<bool> find_contributors() const {
    std::vector<bool> found(graph_.size());
    for (const Graph::Output& output : graph_.outputs) found[output.node] = true;
    for (NodeId id = graph_.size(); id-- > 0;) {
      found[id] = found[id] || graph_[id].op == OpKind::Input;
      for (const NodeId input : graph_[id].inputs) found[input] = found[input] || found[id];
    }
    return found;
  }

  Dim with_batch(const Dim& dim, const Dim& value) const {
    return dim.substitute(
        [&](const Dim::Atom& symbol) { return names_.contains(symbol.name) ? std::optional(value) : std::nullopt; });
  }

  bool varies(const Dim& dim) const { return !dim.is_constant() && with_batch(dim, 1) != dim; }
  bool varies(const Shape& dims) const {
    return std::ranges::any_of(dims, [&](const Dim& dim) { return varies(dim); });
  }
  bool is_proportional(const Dim& dim) const { return with_batch(dim, batch_) == with_batch(dim, 1) * batch_; }
  Dim extent(const Node& node, int64_t axis) const { return with_batch(node.type.shape[axis], batch_); }

  bool holds_for_fewer(const Requirement& fact) const {
    if (!varies(fact.left - fact.right) || is_proportional(fact.left - fact.right)) return true;
    return !fact.is_equality && is_proportional(fact.left) && !varies(fact.right);
  }

  // Whether it is only computed from the rows' numbers or their count. That is harmless until something uses it.
  bool counts_rows(const Node& node) const {
    const Role role = info(node.op).role;
    if (role == Role::Generated) return varies(node.attributes.other_dims());
    return (role == Role::Elementwise || role == Role::View || node.op == OpKind::Concat) &&
           std::ranges::any_of(node.inputs, [&](NodeId input) { return counts_rows_[input]; });
  }

  // Exporters spell `mask[arange(batch), positions]` as a gather from the whole batch, at row * run + position.
  bool gathers_from_own_row(const Node& node, int result_axis) const {
    if (node.op != OpKind::Gather) return false;
    const std::optional<Rows>& table = rows_[node.inputs[0]];
    const int64_t axis = node.attrs<AxisAttrs>().axis;
    if (!table || table->axis != axis || table->run * batch_ != extent(graph_[node.inputs[0]], axis)) return false;
    Index index;
    for (const Dim& limit : graph_[node.inputs[1]].type.shape) {
      index.push_back(limit == 1 ? 0 : Dim::index(index.rank() + 1, limit));
    }
    const std::optional<Dim> position = element_formula(graph_, node.inputs[1], index);
    if (!position || result_axis == node.type.shape.rank() || extent(node, result_axis) != batch_) return false;
    const Dim &row = index[result_axis - axis], within = *position - row * table->run;
    return within.stride_of(row) == 0 && !varies(within) && proves_at_most(0, within) &&
           proves_below(within, table->run);
  }

  // With its table left alone, a pool gives each sequence pages of its own.
  bool is_pool(const Node& node) const {
    if (node.op == OpKind::Update) return node.attrs<UpdateAttrs>().is_paged;
    return node.op == OpKind::State && varies(node.type.shape) && !is_proportional(node.type.shape.elements());
  }
  bool leads_with_batch(NodeId id) const { return is_pool(graph_[id]) || rows_[id] == Rows{0, 1}; }

  // Appends where the node has the batch. False if it may mix the rows.
  bool follow(const Node& node) {
    std::optional<Rows>& rows = rows_.emplace_back();
    counts_rows_.push_back(counts_rows(node));
    if (counts_rows_.back()) return true;

    const auto is_varying = [&](const Dim& dim) { return varies(dim); };
    const Shape& shape = node.type.shape;
    const auto count = std::ranges::count_if(shape, is_varying);
    if (is_pool(node)) return std::ranges::all_of(node.inputs, [&](NodeId input) { return leads_with_batch(input); });
    if (count > 1 || (node.op != OpKind::Setting && varies(node.attributes.other_dims()))) return false;
    const int axis = static_cast<int>(std::ranges::find_if(shape, is_varying) - shape.begin());
    if (node.op == OpKind::Setting && count == 1) return rows = {axis, 1}, shape[axis] == batch_;
    if (std::ranges::any_of(node.inputs, [&](NodeId input) { return counts_rows_[input]; })) {
      rows = {axis, 1};
      return gathers_from_own_row(node, axis);
    }
    for (size_t position = 0; position < node.inputs.size(); ++position) {
      if (!rows_[node.inputs[position]]) continue;
      const std::optional<Rows> carried = count == 0 ? std::nullopt : carry(node, position, axis);
      if (!carried || (rows && rows != carried)) return false;
      rows = carried;
    }
    if (rows || count == 0) return true;
    const bool makes_rows = node.op == OpKind::Input || node.op == OpKind::State || node.op == OpKind::Broadcast;
    rows = {axis, with_batch(shape[axis], 1)};
    return makes_rows && is_proportional(shape[axis]);
  }

  std::optional<Rows> carry(const Node& node, size_t position, int result_axis) const {
    const Node& input = graph_[node.inputs[position]];
    const auto& [axis, run] = *rows_[node.inputs[position]];
    if (node.op != OpKind::Reshape) {
      if (carried_axis(node, position, axis, input.type.shape.rank()) != result_axis) return {};
      return extent(input, axis) == extent(node, result_axis) ? std::optional<Rows>({result_axis, run}) : std::nullopt;
    }
    // The rows are as many elements apart as they were, and must all fall within the one axis.
    const Dim stride = run * input.type.shape.drop_front(axis + 1).elements();
    const Dim after = node.type.shape.drop_front(result_axis + 1).elements(), whole = extent(node, result_axis);
    if (!is_proportional(whole) || stride % after != 0 || with_batch(whole, 1) * after % stride != 0) return {};
    return Rows{result_axis, stride / after};
  }

  const Graph& graph_;
  Dim batch_;
  std::set<std::string> names_;            // Of the symbols that are the batch.
  std::vector<std::optional<Rows>> rows_;  // By node. Without any, it is the same for every batch,
  std::vector<bool> counts_rows_;          // unless it is one of these.
};

}  // namespace

std::optional<Ints> find_batch_axes(const Graph& graph) try {
  if (graph.stage() > 0) return {};  // One row's data may decide what happens to all.
  const auto draws = [](const Node& node) { return node.op == OpKind::Setting && is_draw_setting(node.name()); };
  if (std::ranges::any_of(graph.nodes, draws)) return {};  // Each share would have a draw of its own.
  for (const Node& node : graph.nodes) {
    const Shape& shape = node.type.shape;
    if (node.op == OpKind::Input && shape.rank() > 0 && shape[0].is_symbol()) {
      return RowTracer(graph, shape[0]).trace();
    }
  }
  return {};
} catch (const Error&) {
  return {};  // An expression has grown too large to prove anything of.
}

}  // namespace rlxc
