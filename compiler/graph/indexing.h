#pragma once

// Views as index arithmetic.

#include "compiler/graph/graph.h"

namespace rlxc {

// The index into an operand of `shape` that NumPy's broadcasting pairs with `index`.
Index broadcast_index(const Shape& shape, const Index& index);

// The index into the input of `view` at which its element `index` lies.
Index source_index(const Graph& graph, const Node& view, const Index& index);

// The same element's index after a reshape.
Index reindex(const Index& index, const Shape& from, const Shape& to);

// A value as it lies in memory, and the position there of one element or, in Int8Blocks, of its block.
// Panels of depth 1 have no axis for it.
TensorType storage_type(const Node& node);
Dim storage_offset(const Node& node, const Index& index);

}  // namespace rlxc
