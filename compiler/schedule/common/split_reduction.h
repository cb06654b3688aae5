#pragma once

// A reduction with few results and a long axis would leave most of a GPU idle. So several workgroups share the axis,
// each leaves partial results in a workspace, and a second launch combines those and takes the epilogue.

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// How a template's reduction axis is shared. By default it is not.
struct ReductionSplit {
  int count = 1;
  std::optional<Workspace> partials = {};  // The anchor's shape, behind an axis for the splits.

  GroupWriter writer(const Graph& graph, const Group& group, const Target& target) const;
  // In place of `w.output`, for the result of one split.
  void output(GroupWriter& w, const Dim& split, const Index& index, Value x) const;
};

Variant split_reduction(const Graph& graph, const Group& group, const Target& target, int count, OpKind combine,
                        const std::function<Scheduled(const ReductionSplit&)>& schedule_partials);

}  // namespace rlxc
