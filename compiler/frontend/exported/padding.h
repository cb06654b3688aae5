#pragma once

// An exported step has extents that grow with its past, so each token would be a new shape. Here such an extent is
// written in terms of the cache's capacity, and the tensor is that large in every step: its elements come first along
// each axis, and the rest is padding, which may hold anything. What the extent really is, kernels work out from the
// position.
//
//   x[past:past + tokens]    becomes    gather(x, iota(tokens) + position)
//   sum(x[past + tokens])    becomes    sum(select(iota(capacity) < position + tokens, x, 0))

#include "compiler/graph/graph.h"

namespace rlxc::exported {

bool grows(const Dim& extent);  // Whether it is in terms of the capacity.
bool grows(const Shape& shape);

class Padding {
 public:
  // In a step of `tokens` that follows `position` others, the capacity stands for their sum.
  Padding(Tensor position, Dim tokens) : graph_(*position.graph), position_(position), tokens_(std::move(tokens)) {}

  // What `node` computes, from inputs that are padded. Throws if it has no such form.
  Tensor apply(const Node& node, std::vector<Tensor> inputs) const;

 private:
  Tensor value_of(const Dim& extent) const;  // In this step, as an i64.
  Tensor spell(const Dim& formula) const;
  Tensor spell(const Dim::Factor& atom) const;

  Tensor masked(Tensor x, int64_t axis, Tensor fill) const;
  Tensor placed(Tensor x, int64_t axis, const Dim& offset, const Dim& count, Tensor around) const;
  Tensor sliced(Tensor x, const SliceAttrs& part) const;
  Tensor reshaped(Tensor x, const Shape& shape) const;
  Tensor joined(const std::vector<Tensor>& parts, int64_t axis, const Dim& count) const;
  Tensor attended(const std::vector<Tensor>& inputs, const AttentionAttrs& attrs) const;

  Graph& graph_;
  Tensor position_;
  Dim tokens_;
};

}  // namespace rlxc::exported
