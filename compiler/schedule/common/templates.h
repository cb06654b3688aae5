#pragma once

// The templates that are bound by memory, which every target shares.

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// The most that 32-bit indices may count: below 2^31, with room for the tiles that overhang a tensor.
constexpr int64_t kMostNarrowElements = 0x7f000000;

using Template = Scheduled(const Graph&, const Group&, const Target&);

Template schedule_elementwise, schedule_pack, schedule_reduce, schedule_scan, schedule_softmax, schedule_norm,
    schedule_window, schedule_update, schedule_scatter, schedule_sort, schedule_attention_merge;

// The one of those that suits the group.
Template schedule_common;

}  // namespace rlxc
