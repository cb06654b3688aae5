#pragma once

#include "compiler/graph/infer.h"
#include "compiler/graph/reference.h"
#include "runtime/base/collective.h"

namespace rlxc {

constexpr bool is_collective(OpKind op) { return op >= OpKind::AllReduce && op <= OpKind::BroadcastFrom; }

// What a node of one of those operators asks of the runtime.
Collective collective_of(const Graph& graph, const Node& node);

Infer infer_collective;
Reference refuse_collective;

}  // namespace rlxc
