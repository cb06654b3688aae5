#include "compiler/passes/layout.h"

#include <algorithm>

#include "compiler/graph/build.h"

namespace rlxc {
namespace {

using enum OpKind;

// The attributes with which an operator does to x what `attributes` did to transpose(x, order).
Attributes untransposed(Tensor y, const Ints& order) {
  Attributes attributes = y.attributes();
  const Ints back = inverse(order);
  if (y.is(Concat)) attributes.axis = order[attributes.axis];
  for (int64_t& axis : attributes.axes) axis = order[axis];
  if (y.is(Pad) || y.is(Slice)) {
    attributes.shape = attributes.shape.pick(back);
    attributes.starts = attributes.starts.pick(back);
  }
  for (size_t axis = 0; axis < attributes.steps.size(); ++axis) {
    attributes.steps[axis] = y.attributes().steps[back[axis]];
  }
  return attributes;
}

Tensor sink(Tensor y) {
  const bool elementwise = info(y.node().op).role == Role::Elementwise;
  if (!elementwise && !y.is(Concat) && !y.is(Pad) && !y.is(Slice) && !y.is(Reduce)) return {};
  std::vector<Tensor> inputs = y.inputs();
  const auto leader = std::ranges::find_if(inputs, [&](Tensor x) {
    return x.is(Transpose) && !x.input(0).is(Weight) && (!elementwise || x.shape() == y.shape());
  });
  if (leader == inputs.end()) return {};
  const Ints order = leader->attributes().axes;
  for (Tensor& input : inputs) {
    if (input.rank() > 0) input = transpose(with_rank(input, y.rank()), inverse(order));
  }
  return transpose(make(y.node().op, inputs, untransposed(y, order)), order);
}

}  // namespace

Graph sink_transposes(const Graph& graph) { return rewrite(graph, sink); }

}  // namespace rlxc
