#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// A lone query has few heads and many keys, so those are shared out in parts of `part_keys`. Gives an attention that
// may meet such a query its parts, which are empty whenever it does not; gives nothing for any other.
Tensor with_attention_parts(Tensor attention, int64_t part_keys);

}  // namespace rlxc
