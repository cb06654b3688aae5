#pragma once

#include <deque>
#include <functional>
#include <set>
#include <unordered_map>

#include "compiler/graph/attributes.h"
#include "runtime/base/array.h"
#include "runtime/base/mapped_file.h"

namespace rlxc {

using NodeId = int;

struct Node {
  OpKind op;
  std::vector<NodeId> inputs;
  Attributes attributes;
  TensorType type;
  std::string source;        // The node of the user's model that it came from.
  int stage = 0;             // How many measures, loops and repeats precede it.
  bool is_constant = false;  // It is the same in every run.
  Layout layout = {};        // Inferred, like its type, and never printed.
  // If it has several. Then it is no value itself, its `type` means nothing, and only `result` nodes read it.
  std::vector<TensorType> results = {};

  template <class T>
  const T& attrs() const {
    return attributes.as<T>();
  }
  template <class T>
  bool has_layout() const {
    return std::holds_alternative<T>(layout);
  }
  std::optional<NodeId> overwritten() const;                     // The state or variable whose memory its result takes.
  const std::string& name() const { return attributes.name(); }  // Of a stored value, or of what an assign writes.
};

// Whether it is a matmul by experts.
inline bool is_routed(const Node& node) { return node.op == OpKind::MatMul && node.inputs.size() > kChoices; }

// Past the importer, only the evaluator and the runtime read `array`'s bytes.
struct Weight {
  Array array;
  std::string file = {};  // Where the bytes lie, if they are a range of a file.
  uint64_t offset = 0;
  bool is_table = false;               // It is part of a formula, so training leaves it alone.
  std::optional<int> split_axis = {};  // If it is one rank's part of a larger tensor.
};

class Graph;
struct Alternatives;

// A handle to one node's value. It is valid until its graph moves.
struct Tensor {
  Graph* graph = nullptr;
  NodeId id = -1;

  const Node& node() const;
  const Attributes& attributes() const { return node().attributes; }
  template <class T>
  const T& attrs() const {
    return attributes().as<T>();
  }
  bool is(OpKind op) const { return node().op == op; }
  DType dtype() const { return node().type.dtype; }
  const Shape& shape() const { return node().type.shape; }
  int rank() const { return shape().rank(); }
  Tensor input(size_t position) const { return {graph, node().inputs.at(position)}; }
  std::vector<Tensor> inputs() const;

  explicit operator bool() const { return graph != nullptr; }
  friend bool operator==(const Tensor&, const Tensor&) = default;
};

// Nodes in an order in which inputs come first.
class Graph {
 public:
  struct Output {
    std::string name;
    NodeId node;
  };

  Dim symbol(const Symbol& symbol);  // The first declaration of a name holds.
  Tensor input(const std::string& name, const TensorType& type);
  Tensor weight(const std::string& name, Weight weight);
  Tensor state(const std::string& name, const TensorType& type);
  Tensor setting(const std::string& name, const Shape& shape = {});
  void output(const std::string& name, Tensor value) { outputs.push_back({name, value.id}); }

  // Checks a node and appends it as it is. With no attributes, it has its operator's defaults.
  Tensor add(OpKind op, std::vector<NodeId> inputs, Attributes attributes);
  // Like `add`, but reuses an equal node and folds what is locally redundant.
  Tensor apply(OpKind op, const std::vector<Tensor>& inputs, const Attributes& attributes = {});

  // False if it cannot hold. If it is not proved either, it is recorded, to be checked at run time.
  bool require(Requirement requirement) { return require(std::move(requirement), stage()); }
  bool require(Requirement requirement, int stage);

  int stage() const { return static_cast<int>(has_ended_.size()) - 1; }  // Of the nodes that are added next.
  bool has_ended(int stage) const { return has_ended_[stage]; }          // Whether a loop around it has.
  bool is_in_scope(NodeId id) const;                                     // Whether the next node may read it.

  // Drops the nodes, other than inputs, and the weights that no output or effect depends on.
  void remove_dead_nodes();

  const Node& operator[](NodeId id) const { return nodes[id]; }
  int size() const { return static_cast<int>(nodes.size()); }

  std::deque<Node> nodes;
  std::vector<Output> outputs;
  std::vector<Symbol> symbols;
  std::vector<Requirement> requirements;
  std::map<std::string, Weight, std::less<>> weights;
  Blobs sidecars;      // What travels with the model, such as its tokenizer.
  FileWatch files;     // Those that it was read from.
  std::string source;  // Given to the nodes that are added next.

  std::shared_ptr<const Graph> backward, encoder;  // The entry points of those names, if the model has them.
  std::shared_ptr<const Alternatives> alternatives;

  // If it is set, `apply` first lets it replace the operands. A frontend adds its own rules of broadcasting that way.
  std::function<void(OpKind, std::vector<Tensor>&, const Attributes&)> adapt_operands;

 private:
  void end_stage(const Node& control);

  std::vector<bool> has_ended_ = {false};  // By stage.
  std::vector<int> open_loops_;            // The first stage of each.
  std::unordered_map<std::string, NodeId> known_nodes_;
  std::set<std::string> known_requirements_;
};

inline const Node& Tensor::node() const { return (*graph)[id]; }

// Rebuilds a graph node by node. `rule` sees each new node, and returns a replacement or an empty Tensor.
Graph rewrite(const Graph& graph, const std::function<Tensor(Tensor)>& rule);

// Throws unless every node is what its operator's row makes of its inputs, and every name is unique.
void verify(const Graph& graph);

}  // namespace rlxc
