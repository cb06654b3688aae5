#include "compiler/schedule/simd/simd.h"

#include <algorithm>

#include "compiler/graph/build.h"
#include "compiler/passes/fast_convolution.h"
#include "compiler/schedule/common/templates.h"
#include "compiler/schedule/simd/contraction.h"

namespace rlxc {
namespace {

// A copy with its border costs a ninth of a 3x3 convolution's reads, and frees the inner loop of all checks.
Tensor with_border(Tensor image, Attributes& window) {
  Attributes pad{.shape = image.shape(), .starts = Shape{0}.append(window.starts).append({0})};
  bool is_needed = false;
  for (int axis = 0; axis < window.shape.rank(); ++axis) {
    const Dim reach =
        (window.shape[axis] - 1) * window.steps[axis] + (window.window[axis] - 1) * window.dilations[axis] + 1;
    if (window.starts[axis] == 0 && proves_at_most(reach, image.shape()[axis + 1])) continue;
    pad.shape[axis + 1] = max(reach, 0);
    window.starts[axis] = 0;
    is_needed = true;
  }
  return is_needed ? make(OpKind::Pad, {image, like(image, 0)}, pad) : image;
}

int clamp_to(const Dim& most, int64_t wanted) {
  return static_cast<int>(std::max<int64_t>(std::min(most.range().max, wanted), 1));
}

std::vector<Scheduled> schedule_contraction(const Graph& graph, const Group& group, const Target& target) {
  const Contraction sizes(graph, graph[group.anchor.value_or(0)]);
  const Dim rows = sizes.rows.elements(), depth = sizes.taps.elements() * sizes.channels;
  const Dim vectors = ceil_div(sizes.columns, target.lanes);
  std::vector<Scheduled> variants;

  if (sizes.taps.elements() == 1 && sizes.fewest_rows() == 1) {
    // One row reads each weight once, so what counts is to keep several streams from memory going.
    variants.push_back(schedule_matmul(graph, group, target, {.tile = {1, clamp_to(vectors, 8)}}));
    variants.back().name = "gemv";
    variants.back().guard = rows - 1;
    if (rows == 1) return variants;
  }

  // Six rows of sums, a row of weights and a broadcast input fill the registers.
  MatmulSchedule schedule{.tile = {clamp_to(rows, 6), clamp_to(vectors, target.vector_registers / 8)}};
  const int64_t tile_columns = int64_t{schedule.tile.vectors} * target.lanes;
  const int64_t work = std::max<int64_t>(std::min<int64_t>(depth.range().max, 1 << 20) * tile_columns, 1);
  schedule.unroll = proves_at_most(sizes.channels, 4) ? clamp_to(sizes.channels, 4) : 1;
  schedule.rows_outside = proves_at_most(depth * sizes.columns * 4, target.cache_bytes / 4);
  if (schedule.rows_outside) {
    schedule.column_tiles = clamp_to(ceil_div(sizes.columns, tile_columns), INT32_MAX);
    schedule.row_tiles = clamp_to(rows, (1 << 16) / (work * schedule.column_tiles));
  } else {
    schedule.row_tiles = 24;
  }
  variants.push_back(schedule_matmul(graph, group, target, schedule));
  return variants;
}

}  // namespace

Graph prepare_for_simd(const Graph& graph) {
  return rewrite(use_winograd(graph), [](Tensor y) -> Tensor {
    if (!y.is(OpKind::MatMul) && !y.is(OpKind::Conv)) return {};
    Attributes attributes = y.attributes();
    const Tensor x = y.is(OpKind::Conv) ? with_border(y.input(0), attributes) : y.input(0);
    return make(y.node().op, {x, make(OpKind::Pack, {y.input(1)}, {.extent = kPanelWidth})}, attributes);
  });
}

std::vector<Scheduled> schedule_simd(const Graph& graph, const Group& group, const Target& target) {
  if (!group.anchor) return {schedule_elementwise(graph, group, target)};
  // clang-format off
  switch (graph[*group.anchor].op) {
    using enum OpKind;
    case MatMul: case Conv: return schedule_contraction(graph, group, target);
    case Attention: return {schedule_attention(graph, group, target, {{target.vector_registers / 4, 2}, 32})};
    case DepthwiseConv: case Pool: return {schedule_window(graph, group, target)};
    case ToTiles: case FromTiles: return {schedule_tile_transform(graph, group, target)};
    case LayerNorm: case RmsNorm: return {schedule_norm(graph, group, target)};
    case Softmax: return {schedule_softmax(graph, group, target)};
    case Reduce: return {schedule_reduce(graph, group, target)};
    case Scan: return {schedule_scan(graph, group, target)};
    case Pack: return {schedule_pack(graph, group, target)};
    default: throw Error("there is no schedule for {}", graph[*group.anchor].op);
  }
  // clang-format on
}

}  // namespace rlxc
