#pragma once

// The templates that are bound by memory, which every target shares.

#include "compiler/schedule/common/split_reduction.h"

namespace rlxc {

// The most that 32-bit indices may count: below 2^31, with room for the tiles that overhang a tensor.
constexpr int64_t kMostNarrowElements = 0x7f000000;

using Template = Scheduled(const Graph&, const Group&, const Target&);

Template schedule_elementwise, schedule_pack, schedule_scan, schedule_window, schedule_update, schedule_causal_conv,
    schedule_scatter;

// These need workspaces. GPUs have a sort of their own.
using SequenceTemplate = Variant(const Graph&, const Group&, const Target&);
SequenceTemplate schedule_sort, schedule_suppress, schedule_fourier;

// Softmax and the norms. If several workgroups share each row, each pass over it is a launch.
Variant schedule_row_passes(const Graph& graph, const Group& group, const Target& target, const Dim& splits = 1);
Scheduled schedule_reduce(const Graph& graph, const Group& group, const Target& target,
                          const ReductionSplit& splits = {});
Shape reduced_extents(const Graph& graph, const Node& reduce);  // 1 on the axes that it keeps.
bool is_long_sum(const Graph& graph, const Node& reduce);       // Whether plain additions would lose too much.
// Kahan's summation: `excess` is what rounding has added to the accumulator so far.
void add_compensated(const Var& accumulator, const Var& excess, Value element);

// For a pool or a depthwise convolution: how many images it makes of each, and what a tap of one of those weighs, if
// any.
int64_t filters_per_image(const GroupWriter& w);
Value tap_weight(GroupWriter& w, const Dim& image, const Dim& tap, const Dim& channel);

// The one of those that suits the group.
Variant schedule_common(const Graph& graph, const Group& group, const Target& target);

}  // namespace rlxc
