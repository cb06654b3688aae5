#pragma once

#include "compiler/frontend/rlx/description.h"
#include "compiler/graph/graph.h"

namespace rlxc::rlx {

// What a graph needs from outside.
struct Environment {
  std::map<std::string, Range> ranges;  // Bounds for dynamic extents, by name.
  // A tensor's decoded bytes, which are u8 if its scheme is packed. Throws if there is no such tensor.
  std::function<Weight(const std::string& name)> find_weight;
  std::function<void(const std::string&)> warn;
  bool is_trained = false;  // Whether the graph will be differentiated.
};

Graph import_json(std::string_view text, const Environment& environment);

// With no dialect given, it takes the one in which the bytes make sense.
Graph import_bincode(const Blob& bytes, std::optional<Dialect> dialect, const Environment& environment);

}  // namespace rlxc::rlx
