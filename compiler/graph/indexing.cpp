#include "compiler/graph/indexing.h"
#include "compiler/graph/quantized.h"

namespace rlxc {

Index broadcast_index(const Shape& shape, const Index& index) {
  Index source = index.take_back(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) source[axis] = 0;
  }
  return source;
}

Index source_index(const Graph& graph, const Node& view, const Index& index) {
  const Shape& input = graph[view.inputs[0]].type.shape;

  if (view.op == OpKind::Broadcast) return broadcast_index(input, index);
  if (view.op == OpKind::Reshape) return reindex(index, view.type.shape, input);
  Index source = index;
  for (int axis = 0; axis < index.rank(); ++axis) {
    if (view.op == OpKind::Transpose) {
      source[view.attrs<TransposeAttrs>().axes[axis]] = index[axis];
    } else {
      const auto& slice = view.attrs<SliceAttrs>();
      source[axis] = slice.starts[axis] + index[axis] * slice.steps[axis];
    }
  }
  return source;
}

Index reindex(const Index& index, const Shape& from, const Shape& to) {
  // Axes that both shapes start or end with keep their index, which spares the algebra a proof.
  int front = 0, back = 0;
  const int shared = std::min(from.rank(), to.rank());
  while (back < shared && from[-1 - back] == to[-1 - back]) ++back;
  while (front + back < shared && from[front] == to[front]) ++front;
  const auto middle = [&](const Shape& shape) { return shape.slice(front, shape.rank() - back); };
  const Index moved = middle(to).unflatten(middle(from).flatten(middle(index)));
  return index.slice(0, front).append(moved).append(index.take_back(back));
}

TensorType storage_type(const Node& node) {
  const Shape& shape = node.type.shape;
  if (node.has_layout<RowMajor>()) return node.type;
  if (node.has_layout<Int8Blocks>()) return {DType::I32, shape.with(-1, shape[-1] / kBlockSize * kBlockWords)};
  const auto [width, depth] = std::get<Panels>(node.layout);
  const Shape stored = shape.drop_back(2).append({ceil_div(shape[-1], width), ceil_div(shape[-2], depth), width});
  return {node.type.dtype, depth == 1 ? stored : stored.append({depth})};
}

Dim storage_offset(const Node& node, const Index& index) {
  const Shape stored = storage_type(node).shape;
  if (node.has_layout<RowMajor>()) return stored.flatten(index);
  if (node.has_layout<Int8Blocks>()) return stored.flatten(index.with(-1, index[-1] / kBlockSize * kBlockWords));
  const auto [width, depth] = std::get<Panels>(node.layout);
  const Index place = index.drop_back(2).append({index[-1] / width, index[-2] / depth, index[-1] % width});
  return stored.flatten(depth == 1 ? place : place.append({index[-2] % depth}));
}

}  // namespace rlxc
