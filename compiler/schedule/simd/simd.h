#pragma once

// The schedules for processors that run one wide instruction stream each: register tiles over packed panels.

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// One width suits NEON, AVX2 and AVX-512, so one copy of the weights serves them all.
constexpr int64_t kPanelWidth = 16;

// Gives matmuls and convolutions the operands that their schedules need: weights in panels, and images already padded.
Graph prepare_for_simd(const Graph& graph, Precision precision);

// The last variant has no guard.
std::vector<Scheduled> schedule_simd(const Graph& graph, const Group& group, const Target& target);

// A block of results that stays in registers: `rows` by `vectors` vectors.
struct TileShape {
  int rows, vectors;
};

struct MatmulSchedule {
  TileShape tile;
  int unroll = 1;
  int row_tiles = 1, column_tiles = 1;  // For each group.
  bool rows_outside = false;            // Whether a group reuses a row tile across columns, or the reverse.
};

struct AttentionSchedule {
  TileShape tile;
  int keys;  // For each step of the running softmax.
};

Scheduled schedule_tile_transform(const Graph& graph, const Group& group, const Target& target);
Scheduled schedule_matmul(const Graph& graph, const Group& group, const Target& target, const MatmulSchedule& schedule);
Scheduled schedule_attention(const Graph& graph, const Group& group, const Target& target,
                             const AttentionSchedule& schedule);

}  // namespace rlxc
