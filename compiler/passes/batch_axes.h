#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// The batch is the first symbol that is an input's first extent. This proves that no row of it affects another, and
// that none depends on how many there are or where it stands, so that the rows can be run in any groups.
//
// The result has, for each input and then each output, the axis that holds the rows in order, or -1 if it is the same
// for all of them. There is none if the proof fails.
std::optional<Ints> find_batch_axes(const Graph& graph);

}  // namespace rlxc
