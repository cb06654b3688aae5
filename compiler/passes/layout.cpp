#include "compiler/passes/layout.h"

#include <algorithm>

#include "compiler/graph/build.h"
#include "compiler/graph/indexing.h"
#include "compiler/graph/patterns.h"
#include "compiler/passes/places.h"

namespace rlxc {
namespace {

using enum OpKind;

// Does to `inputs` what `y` does to their transposes by `order`.
Tensor untransposed(Tensor y, const std::vector<Tensor>& inputs, const Ints& order) {
  const Ints back = inverse(order);
  if (y.is(Concat)) return concat(inputs, order[y.attrs<AxisAttrs>().axis]);
  if (y.is(Gather)) return gather(inputs[0], y.input(1), order[y.attrs<AxisAttrs>().axis]);
  if (y.is(Pad)) return pad(inputs[0], inputs[1], {y.shape().pick(back), y.attrs<PadAttrs>().starts.pick(back)});
  if (y.is(Slice)) {
    const auto& [shape, starts, steps] = y.attrs<SliceAttrs>();
    return slice(inputs[0], {shape.pick(back), starts.pick(back), Shape::of(steps).pick(back).evaluate({})});
  }
  if (!y.is(Reduce)) return with_inputs(y, inputs);
  auto [axes, combine] = y.attrs<ReduceAttrs>();
  for (int64_t& axis : axes) axis = order[axis];
  return reduce(inputs[0], combine, axes);
}

// Whether it puts back in order what an earlier transpose moved, across a reshape, as when pixels become tokens.
bool undoes_transpose(Tensor y) {
  if (!y.is(Transpose) || !y.input(0).is(Reshape) || !y.input(0).input(0).is(Transpose)) return false;
  Index index = symbolic_index(y.shape());
  const Dim offset = y.shape().flatten(index);
  for (int views = 0; views < 3; ++views, y = y.input(0)) index = source_index(*y.graph, y.node(), index);
  return recombine(y.shape().flatten(index)) == offset;
}

}  // namespace

Tensor sink_transpose(Tensor y) {
  if (undoes_transpose(y)) return reshape(y.input(0).input(0).input(0), y.shape());
  if (appends_to_past(y)) return {};  // The whole past would be transposed, for the sake of a few new rows.
  const bool elementwise = info(y.node().op).role == Role::Elementwise;
  const bool keeps_axes = y.is(Gather) && y.input(1).rank() == 1 && !y.input(0).node().is_constant;
  if (!elementwise && !keeps_axes && !y.is(Concat) && !y.is(Pad) && !y.is(Slice) && !y.is(Reduce)) return {};
  std::vector<Tensor> inputs = y.inputs();
  if (keeps_axes) inputs.pop_back();
  const auto leader = std::ranges::find_if(inputs, [&](Tensor x) {
    return x.is(Transpose) && !x.input(0).is(OpKind::Weight) && (!elementwise || x.shape() == y.shape());
  });
  if (leader == inputs.end()) return {};
  const Ints order = leader->attrs<TransposeAttrs>().axes;
  for (Tensor& input : inputs) {
    if (input.rank() > 0) input = transpose(with_rank(input, y.rank()), inverse(order));
  }
  return transpose(untransposed(y, inputs, order), order);
}

Graph sink_transposes(const Graph& graph) { return rewrite(graph, sink_transpose); }

}  // namespace rlxc
