#include "compiler/passes/follow_layouts.h"

#include <algorithm>

#include "compiler/graph/composites.h"
#include "compiler/ops/expressions.h"
#include "compiler/passes/layout.h"

namespace rlxc {
namespace {

using enum OpKind;

constexpr int64_t kFewChannels = 4, kShortestRow = 12, kLongestStep = 8;
constexpr int64_t kMostPlanarTaps = 128;  // With more for each result, products hide the cost of transposing.
constexpr int64_t kManyShortRows = 256;

// Whether the pixels of an image's rows are neighbours in memory.
bool lies_in_planes(Tensor image) {
  if (!image.is(Transpose)) return image.shape()[-1] == 1;
  return image.attrs<TransposeAttrs>().axes[image.rank() - 2] == image.rank() - 1;
}

// For each node, whether all that read it, past elementwise nodes, transpose its last axis away.
std::vector<bool> find_transposed(const Graph& graph) {
  std::vector<bool> is_transposed(graph.size(), true);
  for (const Graph::Output& output : graph.outputs) is_transposed[output.node] = false;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool transposes = node.op == Transpose
                                ? node.attrs<TransposeAttrs>().axes.back() == node.type.shape.rank() - 2
                                : info(node.op).role == Role::Elementwise && is_transposed[id];
    for (const NodeId input : node.inputs) is_transposed[input] = is_transposed[input] && transposes;
  }
  return is_transposed;
}

bool suits_planes(Tensor y, bool is_transposed) {
  const Tensor image = y.input(0);
  const WindowAttrs& window = y.attributes().window();
  if (proves_below(window.shape[-1], kShortestRow) || window.steps.back() > kLongestStep) return false;
  if (!y.is(Conv)) {
    const Dim& channels = image.shape()[-1];
    if (channels == 0 || channels == 1) return false;
    if (y.is(DepthwiseConv) && (y.input(1).rank() != 2 || !y.input(1).shape().is_static())) return false;
    return proves_at_most(channels, kFewChannels) || lies_in_planes(image);
  }
  const Shape& weights = y.input(1).shape();
  if (!is_float(y.dtype()) || weights.elements() == 0) return false;
  return proves_at_most(weights[2], kFewChannels) ||
         (is_transposed && lies_in_planes(image) && proves_at_most(weights[1], kMostPlanarTaps));
}

// Where a window is much larger than its sides, a pool for each axis in turn does less work.
Tensor pool_by_axes(Tensor planes, const WindowAttrs& window, OpKind combine) {
  const int rank = window.shape.rank();
  int64_t taps = 1, sides = 0;
  for (int axis = 0; axis < rank; ++axis) {
    taps *= std::min<int64_t>(window.window[axis], kMostPlanarTaps) / window.steps[axis];
    sides += window.window[axis];
  }
  if (taps <= 2 * sides || (is_half(planes.dtype()) && combine != Max)) return pool(planes, window, combine);
  for (int axis = 0; axis < rank; ++axis) {
    WindowAttrs own{planes.shape().slice(1, rank + 1).with(axis, window.shape[axis]),
                    Shape::filled(rank, 0).with(axis, window.starts[axis]), Ints(rank, 1), Ints(rank, 1),
                    window.dilations};
    own.steps[axis] = window.steps[axis];
    own.window[axis] = window.window[axis];
    planes = pool(planes, own, combine);
  }
  return planes;
}

// Each channel becomes an image of its own. The inputs of a convolution's group become one more axis of its window.
Tensor in_planes(Tensor y) {
  const Tensor x = channels_first(y.input(0));
  WindowAttrs window = y.attributes().window();
  const Shape sides = x.shape().drop_front(2), result = channels_first(y).shape();
  const Dim taps = Shape::of(window.window).elements(), channels = x.shape()[1];
  const Dim groups = y.is(Pool) ? channels : y.input(1).shape()[y.is(Conv) ? 0 : 1];
  Shape image = Shape{x.shape()[0] * groups}.append(sides).append({1});
  if (y.is(Pool))
    return channels_last(reshape(pool_by_axes(reshape(x, image), window, y.attributes().combine()), result));

  const Dim inputs = y.is(Conv) ? y.input(1).shape()[1] / taps : 1, outputs = y.is(Conv) ? y.input(1).shape()[2] : 1;
  const Tensor filters = y.is(Conv) ? transpose(reshape(y.input(1), {groups, taps, inputs, outputs}), {0, 3, 2, 1})
                                    : swap_last(y.input(1));
  if (taps == 1 && window.shape == sides && window.starts == Shape::filled(sides.rank(), 0) &&
      Shape::of(window.steps).elements() == 1) {
    window = {{sides.elements()}, {0}, {1}, {1}, {1}};
    image = {image[0], sides.elements(), 1};
  }
  window.shape = Shape{1}.append(window.shape);
  window.starts = Shape{0}.append(window.starts);
  window.steps.insert(window.steps.begin(), 1);
  window.dilations.insert(window.dilations.begin(), 1);
  window.window.insert(window.window.begin(), inputs.offset());
  const Tensor planes = reshape(x, Shape{image[0], inputs}.append(image.drop_front(1)));
  const Tensor weights = reshape(cast(filters, x.dtype()), {groups, outputs, taps * inputs, 1});
  return channels_last(reshape(depthwise_conv(planes, weights, window), result));
}

// Reductions and elementwise kernels choose their own axes.
bool suits_reductions(Tensor y, bool is_transposed) {
  const Tensor x = y.input(0);
  if (y.dtype() == DType::F64 || proves_below(x.shape().drop_back(1).elements(), kManyShortRows)) return false;
  const bool is_strided = x.is(Transpose) && x.attrs<TransposeAttrs>().axes.back() != x.rank() - 1;
  return proves_at_most(x.shape()[-1], kFewChannels) ||
         (is_strided && is_transposed && !proves_below(x.input(0).shape()[-1], kShortestRow));
}

}  // namespace

Graph follow_layouts(const Graph& graph) {
  const std::vector<bool> is_transposed = find_transposed(graph);
  NodeId next = 0;
  return rewrite(graph, [&](Tensor y) -> Tensor {
    const NodeId id = next++;
    if (y.node().op != graph[id].op) return {};  // It was folded.
    if (y.is(Conv) || y.is(DepthwiseConv) || y.is(Pool)) {
      if (suits_planes(y, is_transposed[id])) return in_planes(y);
      return y.is(Pool) ? pool_by_axes(y.input(0), y.attributes().window(), y.attributes().combine()) : Tensor();
    }
    if (y.is(Softmax) || y.is(LayerNorm) || y.is(RmsNorm))
      return suits_reductions(y, is_transposed[id]) ? decompose(y) : Tensor();
    return sink_transpose(y);
  });
}

}  // namespace rlxc
