#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

struct Pass {
  std::string_view name;
  std::function<Graph(const Graph&)> function;
};

using PassObserver = std::function<void(const Pass&, const Graph& result)>;

// Every pass before fusion, in order, around those with which a back end prepares its operands.
std::vector<Pass> pipeline(const std::vector<Pass>& preparation);

// Each pass's result is verified in debug builds, and whenever it is observed.
Graph run_passes(const Graph& source, const std::vector<Pass>& passes, const PassObserver& observe = {});

}  // namespace rlxc
