#pragma once

#include "compiler/passes/fusion.h"
#include "compiler/schedule/common/variant.h"
#include "compiler/schedule/common/work_mapper.h"

namespace rlxc {

constexpr int64_t kLineBytes = 64;  // Of a CPU's caches.

// 16-bit floats are computed in f32, and rounded when they are stored or cast.
constexpr DType compute_type(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

// What every template writes its kernel with. The template supplies the loops of the anchor; this supplies everything
// that was fused into its loads and stores.
class GroupWriter : public WorkMapper {
 public:
  // The kernel writes the group's outputs or, as one launch of several, `results`.
  GroupWriter(const Graph& graph, const Group& group, const Target& target);
  GroupWriter(const Graph& graph, const Group& group, const Target& target, const std::vector<BufferId>& results);

  const Graph& graph() const { return graph_; }
  const Group& fused() const { return group_; }
  const Node& anchor() const { return graph_[anchor_]; }  // The root, if no node of the group loops.
  const Shape& shape() const { return anchor().type.shape; }
  const Shape& input_shape(size_t position) const { return input_node(position).type.shape; }
  DType dtype() const { return compute_type(anchor().type.dtype); }
  Value number(const Operand& value) { return k.constant(dtype(), value); }

  // An element of one of the anchor's inputs. Leading axes broadcast.
  Value input(size_t position, const Index& index);
  // For a CPU: those that fill an I32 from there on along an axis. Unless it `is_whole`, zeros follow the axis's end.
  Value input_words(size_t position, const Index& index, int axis, bool is_whole = true);
  bool computes(NodeId id) const { return group_.contains(id); }
  // The node, and the element of it, that the group's views lead to from there.
  std::pair<NodeId, Index> behind_views(size_t position, const Index& index) const;
  // Where that element lies, unless it is computed.
  struct Place {
    Buffer buffer;
    Dim offset;
  };
  std::optional<Place> locate(size_t position, const Index& index);
  // From now on `locate` finds that input of the anchor in a workspace, where an earlier launch has put it.
  void read_instead(NodeId input, const Workspace& copy) { copies_.emplace(input, copy); }
  const Node& input_node(size_t position) const { return graph_[anchor().inputs[position]]; }
  Buffer buffer(const BufferId& id);  // It is writable if it is one of the results.
  // The same memory as words, so that one load can take 16 bytes of any type.
  Buffer as_words(const Buffer& input, DType dtype = DType::U32);
  Buffer result() { return buffer(group_.root()); }
  // Takes an element of the anchor through the rest of the group, and stores it.
  void output(const Index& index, Value x);
  // Loads now, where the condition holds, what a later `output` of that element reads, until `forget_sources`.
  void preload(const Index& index, Value condition);
  // Runs `body` with no branch, but it touches the group's tensors only where the condition holds.
  void accessing_where(Value condition, const Builder::Block& body);
  void prefetch_output(const Index& index);  // The memory that `output` will write, and that of any residual it adds.
  void prefetch_row(size_t position,
                    const Index& start);  // Of an input, if it is stored and its rows have a fixed length.
  Value element(NodeId id, const Index& index);

  // For a template with several nodes that loop. It says where their elements are to be had, and then stores each
  // output's element at the index that `follow` gives. What that will load can be loaded earlier, outside any branch,
  // where a condition holds. Both last until they are forgotten.
  using Source = std::function<Value(const Index&)>;
  void provide(NodeId id, Source source) { sources_[id] = std::move(source); }
  void store_output(NodeId id, const Index& index);
  void preload_output(NodeId id, const Index& index, Value condition);
  void forget_sources();

  void store_root(const Dim& offset, Value x);
  Value read(const Workspace& workspace, const Index& index);
  void write(const Workspace& workspace, const Index& index, Value x);

  Scheduled finish(const std::string& name);

 private:
  DType stored_dtype(const BufferId& id) const;
  std::optional<Place> locate_word(const Node& node, const Index& index);
  Index behind_pages(const Node& paged, const Index& index);
  Value load_element(NodeId id, const Index& index);
  Value compute(NodeId id, const Index& index);
  Value compute_indexed(const Node& node, const Index& index);
  Value compute_concat(const Node& node, const Index& index);
  Value operand(const Node& node, size_t position, const Index& index);
  Value operand_if(Value condition, const Node& node, size_t position, const Index& index, Value otherwise);

  const Graph& graph_;
  const Group& group_;
  NodeId anchor_;
  std::vector<BufferId> buffers_;
  std::map<std::pair<uint32_t, DType>, Buffer> words_;  // By the slot that they alias.
  std::map<NodeId, Value> known_;                       // At the index of the elementwise nodes being computed.
  std::map<NodeId, Source> sources_;
  std::map<NodeId, Workspace> copies_;
  std::map<const Node*, std::vector<Dim>> part_ends_;  // Of each concat.
  struct Preload {
    NodeId id;
    Dim offset;
    Value value;
  };
  std::vector<Preload> preloads_;
  Value preloads_where_;  // Set while they are being made.
  Value loads_where_;
  int preload_depth_ = 0;
};

// Constant if no launch of the reader's entry point writes it. Only dependent launch needs to know, so elsewhere it is
// global, and more groups share a kernel.
Memory memory_of(const Node& input, const Group& reader, const Target& target);

// An elementwise operator on kernel values. NaN wins a minimum or maximum.
Value elementwise(OpKind op, const std::vector<Value>& x);

}  // namespace rlxc
