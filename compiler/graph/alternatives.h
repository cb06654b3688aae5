#pragma once

#include "compiler/graph/graph.h"
#include "runtime/base/presumptions.h"

namespace rlxc {

// What a frontend adds to a graph that presumes something.
struct Alternatives {
  InputPresumptions inputs;
  Arrays defaults;                              // For those of the graph's inputs that may be left out.
  std::function<Graph(const Dropped&)> import;  // The model again, without those presumptions too.
};

}  // namespace rlxc
