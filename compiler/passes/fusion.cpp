// Fusion walks from the outputs back. By the time it reaches a node it knows every kernel that reads it and how, and so
// whether those kernels can compute it in place or it must be stored by a kernel of its own.

#include "compiler/passes/fusion.h"

#include <algorithm>

#include "compiler/graph/collectives.h"
#include "compiler/graph/control.h"
#include "compiler/graph/indexing.h"
#include "compiler/ops/linear_quantization.h"

namespace rlxc {
namespace {

constexpr size_t kMaxGroupNodes = 96;
constexpr size_t kMaxFusedInputs = 16;
constexpr size_t kMaxGroupOperands = 192;  // It bounds the arguments of a kernel, for which a GPU has limited room.
constexpr int kMaxViewsOfOperand = 24;
constexpr int64_t kWidestVector = 16;
// A loop this short, like that over an image's colours, is no slower for striding.
constexpr int64_t kMaxStridedLoop = 4;

enum class Reading : uint8_t {
  Once,
  Repeatedly,  // Computing it in place would repeat the work.
  AsMask,      // By attention, which would rather recompute its mask and its kv_length than read them.
};

struct Use {
  int group;
  int path;  // Uses with equal paths read at equal indices.
  Reading reading;
  auto operator<=>(const Use&) const = default;
};

bool is_mask(const Node& node, size_t position) {
  return node.attributes.is<AttentionAttrs>() && position >= kMask &&
         position < node.attrs<AttentionAttrs>().input_count();
}

int vector_axis(const Node& node) { return is_planar(node) ? -2 : -1; }

class Fuser {
 public:
  Fuser(const Graph& graph, bool reads_transposes)
      : graph_(graph),
        reads_transposes_(reads_transposes),
        uses_(graph.size()),
        results_(graph.size()),
        must_store_(graph.size()),
        is_read_as_words_(graph.size()),
        readers_(graph.size()) {
    for (const Node& node : graph.nodes) {
      for (const NodeId input : node.inputs) ++readers_[input];
      const bool stands_alone = node.op == OpKind::Custom || is_collective(node.op);
      must_store_[is_costly_.size()] = has_effect(graph, node) || stands_alone;
      is_costly_.push_back(node.op == OpKind::Weight || info(node.op).role >= Role::Streamed ||
                           std::ranges::any_of(node.inputs, [&](NodeId input) -> bool { return is_costly_[input]; }));
      if (node.attributes.has_quads()) keep_bytes(node.inputs[0]);
      if (!stands_alone && node.op != OpKind::CheckIndices) continue;
      for (const NodeId input : node.inputs) must_store_[input] = true;
    }
    for (const Graph::Output& output : graph.outputs) must_store_[output.node] = true;
  }

  std::vector<Group> run() {
    for (NodeId id = graph_.size(); id-- > 0;) {
      const OpKind op = graph_[id].op;
      const bool is_for_host = op == OpKind::Loop || op == OpKind::Repeat || op == OpKind::CheckIndices;
      if (is_moved_as_it_is(id)) {
        must_store_[graph_[id].inputs[0]] = true;
      } else if (info(op).role != Role::Stored && !is_for_host) {
        place(id);
      }
    }
    std::erase_if(groups_, [](const Group& group) { return group.nodes.empty(); });
    std::ranges::reverse(groups_);
    return std::move(groups_);
  }

 private:
  // A byte product, or the copy that gives its image a border, reads stored bytes as words.
  void keep_bytes(NodeId id) {
    if (graph_[id].op == OpKind::Pad) id = graph_[id].inputs[0];
    if (graph_[id].op == OpKind::FromBytes) is_read_as_words_[id] = must_store_[graph_[id].inputs[0]] = true;
  }

  // The bytes that a cast and some scalars make it from. A window does better to widen those again at each read.
  std::optional<NodeId> widened_bytes(NodeId id) const {
    for (const OpKind op : {OpKind::Mul, OpKind::Sub}) {
      if (graph_[id].op == op && graph_[graph_[id].inputs[1]].type.shape.rank() == 0) id = graph_[id].inputs[0];
    }
    const bool widens = graph_[id].op == OpKind::Cast && is_byte(graph_[graph_[id].inputs[0]].type.dtype);
    return widens ? std::optional(graph_[id].inputs[0]) : std::nullopt;
  }

  // An assign needs no kernel if its value is stored for another reader anyway.
  bool is_moved_as_it_is(NodeId id) const {
    const Node& node = graph_[id];
    if (node.op != OpKind::Assign) return false;
    const Node& value = graph_[node.inputs[0]];
    const Role role = info(value.op).role;
    return readers_[node.inputs[0]] > 1 && value.stage == node.stage && !value.is_constant && !value.overwritten() &&
           role != Role::Stored && role != Role::Generated && role != Role::View;
  }

  void place(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == OpKind::Result) return place_result(id);
    if (must_store_[id] || !can_fuse(id)) {
      uses_[id] = {{static_cast<int>(groups_.size()), 0, Reading::Once}};
      groups_.push_back(std::move(results_[id]));
      groups_.back().is_init = node.is_constant;
      if (node.results.empty()) groups_.back().outputs = {id};
    }
    for (const Use& use : uses_[id]) {
      Group& group = groups_[use.group];
      if (group.nodes.empty() || group.nodes.front() != id) group.nodes.insert(group.nodes.begin(), id);
      if (info(node.op).role >= Role::Streamed) group.anchor = id;
      for (size_t position = 0; position < node.inputs.size(); ++position) read_input(node, position, use);
    }
  }

  // It is an output of its input's group, which also takes over a group that would only copy it.
  void place_result(NodeId id) {
    const NodeId whole = graph_[id].inputs[0];
    Group own{.nodes = {}, .outputs = {id}};
    if (graph_[whole].op != OpKind::Custom && !must_store_[id] && uses_[id].size() == 1) {
      Group& reader = groups_[uses_[id].begin()->group];
      const auto copies = [&](NodeId later) {
        const Node& node = graph_[later];
        return (node.op == OpKind::Cast || info(node.op).role == Role::View) && node.stage == graph_[id].stage;
      };
      if (std::ranges::all_of(reader.nodes, copies) && stores_densely(reader, id)) own = std::exchange(reader, {});
    }
    own.nodes.push_back(id);
    for (const auto list : {&Group::nodes, &Group::outputs}) {
      std::ranges::copy(own.*list, std::back_inserter(results_[whole].*list));
      std::ranges::sort(results_[whole].*list);
    }
  }

  void read_input(const Node& node, size_t position, Use use) {
    const NodeId input = node.inputs[position];
    const Role role = info(node.op).role;
    if (role != Role::Elementwise) use.path = ++paths_;
    const bool is_image = position == 0 && (node.op == OpKind::DepthwiseConv || node.op == OpKind::Pool);
    if (const std::optional<NodeId> bytes = is_image ? widened_bytes(input) : std::nullopt) {
      must_store_[*bytes] = true;
    } else if (role == Role::Tiled) {
      use.reading = is_mask(node, position) ? Reading::AsMask : Reading::Repeatedly;
      const bool is_readable = use.reading == Reading::AsMask || (is_routed(node) && position == kChoices) ||
                               is_dense_along(input, position == 0 ? vector_axis(node) : -1) ||
                               reads_panels(node, position) || reads_columns(node, position);
      if (!is_readable) must_store_[reads_transposed_view(node, position) ? graph_[input].inputs[0] : input] = true;
    }
    if (node.op == OpKind::Gather && position == 0 && is_worth_laying_out(node)) must_store_[input] = true;
    if (use.reading == Reading::Once && rereads(node, position)) use.reading = Reading::Repeatedly;
    uses_[input].insert(use);
  }

  // Where a table's rows are merged axes of a transposed tensor, finding each element would take divisions.
  bool is_worth_laying_out(const Node& gather) const {
    const Node& table = graph_[gather.inputs[0]];
    return table.op == OpKind::Reshape && graph_[table.inputs[0]].op == OpKind::Transpose && !table.is_constant &&
           !proves_below(gather.type.shape.elements(), table.type.shape.elements());
  }

  // Whether a node reads elements of that input more than once, or has too many inputs to compute them in place.
  bool rereads(const Node& node, size_t position) const {
    const Shape &shape = graph_[node.inputs[position]].type.shape, &result = node.type.shape;
    if (node.op == OpKind::Gather) return position == 0 || shape.elements() != result.elements();
    if (node.op == OpKind::Broadcast || info(node.op).role == Role::Elementwise) return expands(shape, result);
    return node.op == OpKind::Rope || node.inputs.size() > kMaxFusedInputs;
  }

  bool has_room(const Group& group, const Node& node) const {
    size_t operands = node.inputs.size();
    for (const NodeId id : group.nodes) operands += graph_[id].inputs.size();
    return group.nodes.size() < kMaxGroupNodes && operands <= kMaxGroupOperands;
  }

  bool can_fuse(NodeId id) const {
    const Node& node = graph_[id];
    const Role role = info(node.op).role;
    const std::set<Use>& uses = uses_[id];
    const auto all = [&](auto holds) { return std::ranges::all_of(uses, holds); };
    if (role == Role::Generated || node.op == OpKind::Unpack || node.op == OpKind::Paged) return true;
    if (is_read_as_words_[id]) return true;
    if (!all([&](Use use) { return has_room(groups_[use.group], node); })) return false;
    // What init can compute once, a run should not compute again.
    const bool is_free = role == Role::View && (node.op != OpKind::Transpose || is_read_as_stored(node.inputs[0]));
    const bool is_read_in_main = !all([&](Use use) { return groups_[use.group].is_init; });
    if (node.is_constant && is_costly_[id] && !is_free && is_read_in_main) return false;
    if (role == Role::View) return true;
    // A later stage may run many times.
    if (!node.is_constant && !all([&](Use use) { return graph_[groups_[use.group].root()].stage == node.stage; })) {
      return false;
    }

    // Moving the bits of weights about takes less time than storing them halfway.
    const auto packs = [&](Use use) {
      return groups_[use.group].is_init && graph_[groups_[use.group].root()].has_layout<Panels>();
    };
    if (role < Role::Streamed && is_integer(node.type.dtype) && uses.size() <= kMaxFusedInputs && all(packs))
      return true;

    const Shape& shape = node.type.shape;
    const bool is_matrix = shape.rank() >= 2 && shape[-1] != 1 && shape[-2] != 1;
    const bool is_count = shape.rank() <= 1 && is_integer(node.type.dtype);
    if (role == Role::Elementwise && (is_matrix || is_count) &&
        all([](Use use) { return use.reading == Reading::AsMask; })) {
      return true;
    }
    if (uses.size() != 1 || uses.begin()->reading != Reading::Once) return false;
    const Group& group = groups_[uses.begin()->group];
    // The group has its anchor, so something must be stored, and bytes are the least.
    if (node.op == OpKind::Cast && is_byte(node.type.dtype) && !node.is_constant && group.anchor &&
        info(graph_[*group.anchor].op).role == Role::Tiled)
      return false;
    // It takes no epilogue, but may as well write its elements where a reshape would put them.
    const auto keeps_order = [&](NodeId later) {
      return graph_[later].op == OpKind::Reshape || graph_[later].op == OpKind::Assign;
    };
    if (node.op == OpKind::Scatter) return std::ranges::all_of(group.nodes, keeps_order);
    return role < Role::Streamed || (info(node.op).takes_epilogue && !group.anchor && stores_densely(group, id));
  }

  // Whatever makes such a value cannot transpose it too, so that would take a second copy.
  bool is_read_as_stored(NodeId id) const {
    return graph_[id].op == OpKind::Unpack || !info(graph_[id].op).takes_epilogue;
  }

  // A matmul's A is read a column at a time, and so may be panels, transposed.
  bool reads_panels(const Node& node, size_t position) const {
    const Node& input = graph_[node.inputs[position]];
    return node.op == OpKind::MatMul && position == 0 && input.op == OpKind::Transpose &&
           graph_[input.inputs[0]].has_layout<Panels>();
  }

  // Products with constant weights have kernels of their own, which need rows.
  bool may_read_columns(const Node& node) const {
    const auto suits = [&](NodeId input) { return is_half(graph_[input].type.dtype) && !graph_[input].is_constant; };
    return reads_transposes_ && node.op == OpKind::MatMul && std::ranges::all_of(node.inputs, suits);
  }
  bool reads_columns(const Node& node, size_t position) const {
    return may_read_columns(node) && is_dense_along(node.inputs[position], -2);
  }

  // Then it is better to store the matrix as it is, since the backward pass has another product read it so.
  bool reads_transposed_view(const Node& node, size_t position) const {
    const Node& input = graph_[node.inputs[position]];
    return may_read_columns(node) && input.op == OpKind::Transpose && input.type.shape.rank() == 2 &&
           info(graph_[input.inputs[0]].op).role == Role::View;
  }

  // Whether neighbours along an axis of a short chain of views are neighbours in memory.
  bool is_dense_along(NodeId id, int axis) const {
    const Shape& shape = graph_[id].type.shape;
    if (info(graph_[id].op).role != Role::View || shape.rank() == 0) return true;
    Index index = symbolic_index(shape);
    const Dim column = index[axis];
    for (int views = 0; info(graph_[id].op).role == Role::View; id = graph_[id].inputs[0]) {
      index = source_index(graph_, graph_[id], index);
      if (++views > kMaxViewsOfOperand || is_tangled(index)) return false;
    }
    if (shape[axis] == 1) return axis == -1;
    const std::optional<Dim> stride = graph_[id].type.shape.flatten(index).stride_of(column);
    return stride && (stride == 1 || (axis == -1 && (stride == 0 || proves_at_most(shape[-1], kMaxStridedLoop))));
  }

  // Whether a vector of the anchor's would be a vector in the group's result.
  bool stores_densely(const Group& group, NodeId anchor) const {
    const Shape& shape = graph_[anchor].type.shape;
    const Index index = symbolic_index(shape);
    Places places = {{anchor, index}};
    if (!can_follow(graph_, group.nodes, places)) return false;
    const int axis = vector_axis(graph_[anchor]);
    if (shape[axis] == 1) return true;
    const Dim lane = Dim::index(kMaxRank + 1, kWidestVector),
              column = Dim::index(kMaxRank + 2, shape[axis]) * kWidestVector + lane;
    const Dim offset =
        graph_[group.root()].type.shape.flatten(places.at(group.root())).substitute([&](const Dim::Atom& symbol) {
          return &symbol == index[axis].as_atom() ? std::optional(column) : std::nullopt;
        });
    return recombine(offset).stride_of(lane) == 1;
  }

  const Graph& graph_;
  bool reads_transposes_;
  std::vector<bool> is_costly_;  // Whether it derives from a weight, or from a node that loops.
  std::vector<std::set<Use>> uses_;
  std::vector<Group> results_;  // The `result` nodes that read each, and their copies.
  std::vector<bool> must_store_, is_read_as_words_;
  std::vector<int> readers_;
  std::vector<Group> groups_;
  int paths_ = 0;
};

}  // namespace

bool Group::contains(NodeId node) const { return std::ranges::binary_search(nodes, node); }

bool is_planar(const Node& node) {
  const Shape& shape = node.type.shape;
  return (node.op == OpKind::Pool || node.op == OpKind::DepthwiseConv) && shape[-1] == 1 && shape[-2] != 1;
}

std::vector<Group> fuse(const Graph& graph) { return Fuser(graph, false).run(); }

std::vector<Group> fuse_with_transposes(const Graph& graph) { return Fuser(graph, true).run(); }

std::optional<Index> root_index(const Graph& graph, const Group& group, NodeId anchor, const Index& index) {
  Places places = {{anchor, index}};
  return follow(graph, group.nodes, places) ? std::optional(places.at(group.root())) : std::nullopt;
}

}  // namespace rlxc
