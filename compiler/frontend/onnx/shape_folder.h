#pragma once

#include "compiler/graph/graph.h"

namespace rlxc::onnx {

// Works out the elements of small integer tensors as Dims, so that Shape, Gather, Concat, Reshape chains vanish.
// It follows a graph as that grows. The nodes it reads are left behind, dead.
class ShapeFolder {
 public:
  using Elements = std::vector<Dim>;
  using Partial = std::vector<std::optional<Dim>>;

  explicit ShapeFolder(const Graph& graph) : graph_(graph) {}
  std::optional<Elements> elements(Tensor x);
  std::optional<Partial> known_part(Tensor x);  // For any small tensor.
  void forget_from(NodeId first);               // For when the graph is put back as it was.
  // The values of a small tensor that depends on no input or symbol, whole or not.
  std::optional<std::vector<double>> reals(Tensor x) const;

 private:
  Partial fold(const Node& node) const;
  std::optional<Dim> element(const Node& node, const Index& index) const;
  std::optional<Dim> input(const Node& node, size_t position, const Index& index) const;

  const Graph& graph_;
  std::deque<Partial> known_;  // Empty where nothing is known.
};

}  // namespace rlxc::onnx
