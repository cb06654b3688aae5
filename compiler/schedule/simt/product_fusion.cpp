#include "compiler/schedule/simt/product_fusion.h"

#include <algorithm>
#include <ranges>

#include "compiler/graph/control.h"
#include "compiler/passes/narrow_copies.h"
#include "compiler/schedule/simt/weight_layout.h"

namespace rlxc {
namespace {

using enum OpKind;

constexpr size_t kMostBranches = 4, kMostProducts = 2, kMostBranchNodes = 96;
constexpr int64_t kLongestPrologue = 2048;  // In elements of a row.
constexpr int64_t kLeastBlock = 4;          // A thread's own vector.

bool is_product(const Graph& graph, const Group& group) {
  return group.anchor && step_of(graph, graph[*group.anchor]) != 0;
}

// Whether only their weights differ. With experts, they must also deal out their rows alike.
bool share_rows(const Node& a, const Node& b) {
  return a.inputs[0] == b.inputs[0] && a.attrs<MatMulAttrs>().experts == b.attrs<MatMulAttrs>().experts &&
         (!is_routed(a) || a.inputs[kChoices] == b.inputs[kChoices]);
}

bool reduces_rows(const Node& node) {
  return node.op == Reduce && node.attrs<ReduceAttrs>().axes == Ints{node.type.shape.rank() - 1};
}

// The values that a group takes from memory.
std::set<NodeId> inputs_of(const Graph& graph, const Group& group) {
  std::set<NodeId> inputs;
  for (const NodeId id : group.nodes) {
    for (const NodeId input : graph[id].inputs) {
      if (!group.contains(input)) inputs.insert(input);
    }
  }
  return inputs;
}

// Whether `reader` only quantizes the result of `attention`, in blocks that lie within a head.
bool quantizes_heads(const Graph& graph, const Group& attention, const Group& reader) {
  if (!attention.anchor || graph[*attention.anchor].op != Attention || graph[reader.root()].op != Quantize)
    return false;
  const Shape& shape = graph[*attention.anchor].type.shape;
  const Index index = symbolic_index(shape);
  Places places = {{*attention.anchor, index}};
  return shape[-1] % kBlockSize == 0 && can_follow(graph, attention.nodes, places) &&
         can_follow(graph, reader.nodes, places) && places.contains(reader.root()) &&
         places[reader.root()][-1] % kBlockSize == index[-1] % kBlockSize &&
         std::ranges::none_of(reader.nodes, [&](NodeId id) { return graph[id].op == Rope; });
}

// Each value is quantized as soon as it is made, and so perhaps by the same launch, though a router reads it first.
std::vector<Group> with_early_quantizing(const Graph& graph, std::vector<Group> groups) {
  for (auto group = groups.begin(); group != groups.end(); ++group) {
    const Node& root = graph[group->root()];
    if (group->is_init || root.op != Quantize) continue;
    const std::set<NodeId> inputs = inputs_of(graph, *group);
    const auto must_precede = [&](const Group& other) {
      const Node& last = graph[other.root()];
      return !other.is_init && (last.stage != root.stage || has_effect(graph, last) ||
                                std::ranges::any_of(other.outputs, [&](NodeId id) { return inputs.contains(id); }));
    };
    std::rotate(std::find_if(std::reverse_iterator(group), groups.rend(), must_precede).base(), group, group + 1);
  }
  return groups;
}

// Outputs are kept if `is_needed` says so.
Group join_parts(const std::vector<Group>& parts, std::optional<NodeId> anchor, const auto& is_needed) {
  std::set<NodeId> nodes;
  Group group{.anchor = anchor, .parts = parts};
  for (const Group& part : parts) {
    nodes.insert(part.nodes.begin(), part.nodes.end());
    std::ranges::copy_if(part.outputs, std::back_inserter(group.outputs), is_needed);
  }
  std::ranges::sort(group.outputs);
  group.nodes.assign(nodes.begin(), nodes.end());
  return group;
}

// How many of these groups can share a launch with the first, as an elementwise one can with its quantizing and short
// sums.
size_t count_with_blocks(const Graph& graph, std::span<const Group> groups) {
  const Node& first = graph[groups[0].root()];
  const auto is_elementwise = [&](NodeId id) { return info(graph[id].op).role <= Role::View; };
  if (first.type.dtype != DType::F32 || first.type.shape.rank() == 0 || first.type.shape[-1] % kBlockSize != 0 ||
      !std::ranges::all_of(groups[0].nodes, is_elementwise)) {
    return 1;
  }
  FusedProducts fused(graph, groups[0].root());
  size_t count = 1;
  for (size_t i = 1; i < groups.size(); ++i) {
    const Node& root = graph[groups[i].root()];
    if (root.stage != first.stage || root.overwritten() || is_product(graph, groups[i]) || !fused.add(groups[i])) break;
    if (groups[i].anchor) count = i + 1;
  }
  return count;
}

// A residual that no product makes, such as a sum over experts, gets the epilogue that a product would have given it.
std::vector<Group> with_elementwise_blocks(const Graph& graph, std::vector<Group> groups) {
  const std::span<Group> main = std::ranges::stable_partition(groups, &Group::is_init);
  std::vector<Group> kept(groups.begin(), groups.end() - std::ssize(main));
  for (size_t first = 0, count = 0; first < main.size(); first += count) {
    count = count_with_blocks(graph, main.subspan(first));
    const std::span<Group> parts = main.subspan(first, count);
    kept.push_back(count == 1 ? std::move(parts[0])
                              : join_parts({parts.begin(), parts.end()}, {}, [](NodeId) { return true; }));
  }
  return kept;
}

// Goes through the groups in order, with at most one joined group open. That runs where its last part did, so it must
// be closed before anything else reads from it.
class Joiner {
 public:
  Joiner(const Graph& graph, const std::vector<Group>& groups) : graph_(graph), readers_(graph.size()) {
    for (const Group& group : groups) {
      for (const NodeId input : inputs_of(graph, group)) ++readers_[input];
    }
    for (const Graph::Output& output : graph.outputs) ++readers_[output.node];
    for (const Node& node : graph.nodes) {
      if (node.op == Assign) ++readers_[node.inputs[0]];  // It may have no group.
    }
  }

  void take(Group group) {
    if (group.is_init) return done_.push_back(std::move(group));
    if (!parts_.empty() && stage_of(group) != stage_of(parts_[0])) close();
    if (!parts_.empty() &&
        (products_ ? products_->add(group) : parts_.size() == 1 && quantizes_heads(graph_, parts_[0], group))) {
      return parts_.push_back(std::move(group));
    }
    const bool opens = is_product(graph_, group) || (group.anchor && graph_[*group.anchor].op == Attention);
    if (opens || must_follow(group)) close();
    if (!opens) {
      last_plain_ = group.root();
      return done_.push_back(std::move(group));
    }
    before_ = std::exchange(last_plain_, {});
    if (is_product(graph_, group)) products_.emplace(graph_).add(group);
    parts_.push_back(std::move(group));
  }

  std::vector<Group> finish() {
    close();
    return std::move(done_);
  }

 private:
  int stage_of(const Group& group) const { return graph_[group.root()].stage; }

  bool must_follow(const Group& group) const {
    const auto is_made_here = [&](NodeId input) {
      return std::ranges::any_of(parts_,
                                 [&](const Group& part) { return std::ranges::count(part.outputs, input) > 0; });
    };
    return has_effect(graph_, graph_[group.root()]) || std::ranges::any_of(inputs_of(graph_, group), is_made_here);
  }

  bool is_needed_outside(NodeId value) const {
    const auto reads = [&](const Group& part) { return inputs_of(graph_, part).contains(value); };
    return graph_[value].overwritten() || has_effect(graph_, graph_[value]) ||
           std::ranges::count_if(parts_, reads) < readers_[value];
  }

  void close() {
    if (parts_.empty()) return;
    if (products_ && before_ && !is_needed_outside(*before_)) {
      const auto before = std::ranges::find(done_.rbegin(), done_.rend(), *before_, &Group::root).base() - 1;
      if (stage_of(*before) == stage_of(parts_[0]) && products_->add_prologue(*before)) {
        parts_.insert(parts_.begin(), std::move(*before));
        done_.erase(before);
      }
    }
    done_.push_back(parts_.size() == 1 ? parts_[0] : joined());
    parts_.clear();
    products_.reset();
  }

  Group joined() const {
    return join_parts(parts_, products_ ? products_->branches()[0].products[0] : parts_[0].anchor,
                      [&](NodeId output) { return is_needed_outside(output); });
  }

  const Graph& graph_;
  std::vector<int> readers_;  // By value: how many groups, outputs and assigns.
  std::vector<Group> done_, parts_;
  std::optional<FusedProducts> products_;
  // The roots of the last group that joined nothing, and of the one that came so before the first part.
  std::optional<NodeId> last_plain_, before_;
};

}  // namespace

FusedProducts::FusedProducts(const Graph& graph, const Group& joined) : graph_(graph) {
  const std::vector<Group> parts = joined.parts.empty() ? std::vector{joined} : joined.parts;
  for (const Group& part : parts) add(part);
  add_prologue(parts[0]);
}

FusedProducts::FusedProducts(const Graph& graph, NodeId value) : graph_(graph) {
  branches_.push_back({.products = {value},
                       .nodes = {value},
                       .places = {{value, symbolic_index(graph[value].type.shape)}},
                       .head_size = {}});
}

// Whether one tile of columns is enough for all the branch's nodes. It finds what that asks of the tile.
bool FusedProducts::fits_tile(Branch& branch) const {
  const Node &first = graph_[branch.products.front()], &last = graph_[branch.products.back()];
  if (branch.products.size() > kMostProducts || first.type != last.type ||
      step_of(graph_, first) != step_of(graph_, last))
    return false;
  const Dim column = branch.places[branch.products[0]][-1];
  const auto ends_branch = [&](NodeId id) {
    return branch.places.contains(id) && (info(graph_[id].op).role == Role::Streamed || has_effect(graph_, graph_[id]));
  };
  for (const auto& [id, place] : branch.places) {
    const Node& node = graph_[id];
    if (std::ranges::any_of(node.inputs, ends_branch)) return false;
    if (node.op != Rope && node.op != Quantize && node.op != Reduce) continue;
    // These take other columns of a short row with their own.
    const Dim size = node.op == Quantize ? kBlockSize : graph_[node.inputs[0]].type.shape[-1];
    if (!size.is_constant() || place[-1] % size != column % size) return false;
    if (node.op == Rope) {
      if (size % (2 * kPanelColumns) != 0 || branch.head_size.value_or(size.offset()) != size) return false;
      branch.head_size = size.offset();
    } else {
      if ((node.op == Reduce && !reduces_rows(node)) || size.offset() < kLeastBlock || kBlockSize % size != 0)
        return false;
      branch.block_size = std::max(branch.block_size, size.offset());
    }
  }
  return !branch.head_size || branch.block_size == 1;
}

bool FusedProducts::add(const Group& part) {
  const bool multiplies = is_product(graph_, part);
  const Node& root = graph_[part.root()];
  if (!branches_.empty()) {
    const bool is_sibling = multiplies && share_rows(graph_[*part.anchor], graph_[branches_[0].products[0]]);
    const bool is_epilogue =
        !part.anchor || (part.anchor == part.root() &&
                         (root.op == Quantize || root.op == Reduce ||
                          (root.op == Update && (root.inputs.size() == 3 || root.attrs<UpdateAttrs>().is_paged))));
    if ((!is_sibling && !is_epilogue) || has_effect(graph_, root)) return false;
  }

  // The part joins the branches that it reads into one.
  const std::set<NodeId> inputs = inputs_of(graph_, part);
  const auto is_read = [&](const Branch& branch) {
    return std::ranges::any_of(inputs, [&](NodeId input) { return branch.places.contains(input); });
  };
  Branch branch;
  for (const Branch& read : branches_ | std::views::filter(is_read)) {
    branch.products.insert(branch.products.end(), read.products.begin(), read.products.end());
    branch.nodes.insert(branch.nodes.end(), read.nodes.begin(), read.nodes.end());
    branch.places.insert(read.places.begin(), read.places.end());
  }
  if (!branch.nodes.empty() && branch.nodes.size() + part.nodes.size() > kMostBranchNodes) return false;
  if (branch.nodes.empty() && (!multiplies || branches_.size() == kMostBranches)) return false;
  if (multiplies) {
    branch.products.push_back(*part.anchor);
    branch.places[*part.anchor] = symbolic_index(graph_[*part.anchor].type.shape);
  }
  branch.nodes.insert(branch.nodes.end(), part.nodes.begin(), part.nodes.end());
  if (!can_follow(graph_, part.nodes, branch.places) || !fits_tile(branch)) return false;
  std::erase_if(branches_, is_read);
  branches_.push_back(std::move(branch));
  return true;
}

// It must reduce short rows to one value for each row of the products, and be read only beside their own elements.
bool FusedProducts::add_prologue(const Group& part) {
  if (!part.anchor || !reduces_rows(graph_[*part.anchor]) || has_effect(graph_, graph_[part.root()])) return false;
  const Node& reduce = graph_[*part.anchor];
  const Shape rows = graph_[branches_[0].products[0]].type.shape.with(-1, 1);
  const Dim& length = graph_[reduce.inputs[0]].type.shape[-1];
  const Index row = symbolic_index(rows);
  if (reduce.type != TensorType{DType::F32, rows} || graph_[part.root()].type != reduce.type || !length.is_constant() ||
      length.offset() > kLongestPrologue || root_index(graph_, part, *part.anchor, row) != row) {
    return false;
  }
  for (const Branch& branch : branches_) {
    for (const NodeId id : branch.nodes) {
      if (std::ranges::count(graph_[id].inputs, part.root()) == 0) continue;
      const auto place = branch.places.find(id);
      if (info(graph_[id].op).role != Role::Elementwise || place == branch.places.end() ||
          place->second != branch.places.at(branch.products[0])) {
        return false;
      }
    }
  }
  prologue_ = part;
  return true;
}

std::vector<Group> fuse_for_simt(const Graph& graph) {
  std::vector<Group> groups = with_early_quantizing(graph, with_narrow_copies(graph, fuse_with_transposes(graph)));
  Joiner joiner(graph, groups);
  for (Group& group : groups) joiner.take(std::move(group));
  return with_elementwise_blocks(graph, joiner.finish());
}

}  // namespace rlxc
