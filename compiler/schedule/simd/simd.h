#pragma once

// The schedules for processors that run one wide instruction stream each: register tiles over packed panels.

#include "compiler/graph/quantized.h"
#include "compiler/passes/pipeline.h"
#include "compiler/schedule/common/group_writer.h"
#include "compiler/schedule/common/knobs.h"

namespace rlxc {

// Gives matmuls and convolutions the operands that their schedules need: weights in panels, images already padded,
// bytes to meet quantized weights, and bf16 where the precision or the weights allow it.
std::vector<Pass> simd_passes(Precision precision);

std::vector<Group> fuse_for_simd(const Graph& graph);
std::vector<Variant> schedule_simd(const Graph& graph, const Group& group, const Target& target, Knobs& knobs);

// A block of results that stays in registers: `rows` by `vectors` vectors.
struct TileShape {
  int rows, vectors;
};

struct MatmulSchedule {
  TileShape tile;
  int unroll = 1;
  int row_tiles = 1, column_tiles = 1;  // For each group.
  bool rows_outside = false;            // Whether a group reuses a row tile across columns, or the reverse.
  int64_t pass_channels = 0;  // If set, all of a group's tiles take this many of one tap's channels before any goes on.
  // Whether threads share out the rows, as they do in the kernels around this one, and not the columns or the batches.
  bool shares_rows = false;
  bool prefetches = true, prefetches_results = false;
  bool decodes_once = false;  // Whether the first row tile of a group decodes quantized weights for them all.
};

struct AttentionSchedule {
  TileShape tile;
  int keys;  // For each step of the running softmax.
  int unroll;
};

Variant schedule_decode_attention(const Graph& graph, const Group& group, const Target& target);  // For one query.
Scheduled schedule_delta_rule_in_cache(const Graph& graph, const Group& group, const Target& target);
Scheduled schedule_tile_transform(const Graph& graph, const Group& group, const Target& target);
Scheduled schedule_matmul(const Graph& graph, const Group& group, const Target& target, const MatmulSchedule& schedule);
Scheduled schedule_attention(const Graph& graph, const Group& group, const Target& target,
                             const AttentionSchedule& schedule);
Variant schedule_attention_backward(const Graph& graph, const Group& group, const Target& target,
                                    const AttentionSchedule& schedule);

}  // namespace rlxc
