#pragma once

#include "compiler/schedule/common/group_writer.h"

namespace rlxc {

inline DType sort_key_type(DType dtype) { return size_of(dtype) == 8 ? DType::U64 : DType::U32; }

// For an element of a sort's input: an unsigned number that is less if the element goes earlier.
Value sort_key(GroupWriter& w, const Index& line, const Dim& position);

}  // namespace rlxc
