#pragma once

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

// Where in a pool an element of the sequences that it stands for lies. See compiler/graph/pages.h.
Index in_pool(GroupWriter& w, const Shape& pool, NodeId table, int64_t axis, const Index& index);

// The row of its sequence in which an update puts the element `index` of its values, and where in the state that lies.
Dim update_row(GroupWriter& w, const Node& update, const Index& index);
Dim update_offset(GroupWriter& w, const Node& update, const Index& index);

}  // namespace rlxc
