#include "compiler/schedule/common/templates.h"

#include "compiler/schedule/common/int8_blocks.h"

#include "compiler/schedule/common/custom.h"

namespace rlxc {

Variant schedule_common(const Graph& graph, const Group& group, const Target& target) {
  if (!group.anchor) return schedule_elementwise(graph, group, target);
  // clang-format off
  switch (graph[*group.anchor].op) {
    using enum OpKind;
    case DepthwiseConv: case Pool: return schedule_window(graph, group, target);
    case LayerNorm: case RmsNorm: case Softmax: return schedule_row_passes(graph, group, target);
    case Reduce: return schedule_reduce(graph, group, target);
    case Scan: return schedule_scan(graph, group, target);
    case Scatter: return schedule_scatter(graph, group, target);
    case Sort: return schedule_sort(graph, group, target);
    case Suppress: return schedule_suppress(graph, group, target);
    case Fourier: return schedule_fourier(graph, group, target);
    case Update: return schedule_update(graph, group, target);
    case CausalConv: return schedule_causal_conv(graph, group, target);
    case Quantize: return schedule_team_blocks(graph, group, target);
    case Pack: return schedule_pack(graph, group, target);
    case Custom: return schedule_custom(graph, group, target);
    default:
      throw Error("{} has no schedule for {}", target.backend, graph[*group.anchor].op)
          .fix("compile from the original model, not from the graph text of another target");
  }
  // clang-format on
}

}  // namespace rlxc
