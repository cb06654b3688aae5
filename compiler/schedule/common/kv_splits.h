#pragma once

// Attention for a few queries would leave most of a device idle, so their keys are split among workgroups. A first
// launch leaves each split's partial softmax in these workspaces, and a second merges them.

#include "compiler/schedule/common/variant.h"

namespace rlxc {

struct KvSplits {
  enum Statistic : uint8_t { kRowMax, kRowSum, kStatistics };

  KvSplits(Variant& variant, const Shape& result, const Dim& count)
      : count(count),
        outputs(variant.add_workspace({DType::F32, result.drop_back(1).append({count, result[-1]})})),
        statistics(variant.add_workspace({DType::F32, result.drop_back(1).append({count, int64_t{kStatistics}})})) {}

  Dim count;
  Workspace outputs;     // [..., queries, splits, features]: values summed with the weights exp(score - row_max).
  Workspace statistics;  // [..., queries, splits, 2]: the highest score, and the sum of those weights.
};

}  // namespace rlxc
