#pragma once

#include "compiler/graph/graph.h"

namespace rlxc::onnx {

// Works out the elements of small integer tensors as Dims, so that Shape, Gather, Concat, Reshape chains vanish.
// It follows a graph as that grows. The nodes it reads are left behind, dead.
class ShapeFolder {
 public:
  using Elements = std::vector<Dim>;

  explicit ShapeFolder(const Graph& graph) : graph_(graph) {}
  const std::optional<Elements>& elements(Tensor x);
  // The values of a small tensor that depends on no input or symbol, whole or not.
  std::optional<std::vector<double>> reals(Tensor x) const;

 private:
  std::optional<Elements> fold(const Node& node) const;
  std::optional<Dim> element(const Node& node, const Index& index) const;
  Dim input(const Node& node, size_t position, const Index& index) const;

  const Graph& graph_;
  std::deque<std::optional<Elements>> known_;
};

}  // namespace rlxc::onnx
