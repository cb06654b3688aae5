#pragma once

// A gather clamps its indices and a scatter skips those out of range, so no kernel strays, and lowerings may rely on
// that. Where a bad index is the user's mistake, the frontend also calls `require_indices`. That leaves a
// `check_indices` node, whose operand the host looks at: an input or a setting before its stage runs, and anything else
// when it comes back with the stage's results.

#include "compiler/graph/graph.h"

namespace rlxc {

// Makes it an error for an index to be out of range. It adds nothing if the range is proved, for which it reads
// weights, so only importers may call it.
void require_indices(Tensor indices, IndexAttrs range);

// What `indices` are a mere rearrangement or widening of. If they pass through an unsigned type, `range` is narrowed.
Tensor origin_of_indices(Tensor indices, IndexAttrs& range);

// That the positions which an iota counts lie below `limit`.
Requirement positions_fit(Tensor iota, const Dim& limit, const std::string& source);

}  // namespace rlxc
