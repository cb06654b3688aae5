#pragma once

// A user's kernel as a `custom` node of a graph.

#include "compiler/custom/definition.h"
#include "compiler/graph/graph.h"

namespace rlxc::custom {

// The value that the caller gives an attribute, if any.
using AttributeSource = std::function<std::optional<Scalar>(const Definition::Parameter&)>;

// Checks nothing, and returns the outputs.
std::vector<Tensor> add_node(Graph& graph, const Instance& instance, const std::vector<Tensor>& inputs);

// Checks the whole kernel against these inputs, and returns its outputs.
std::vector<Tensor> apply(Graph& graph, const Definition& kernel, const std::vector<Tensor>& inputs,
                          const AttributeSource& attribute);

// A model that is the kernel alone. `ranges` bounds its extents, and pins its i32 attributes.
Graph graph_of(const Definition& kernel, const std::map<std::string, Range>& ranges);

}  // namespace rlxc::custom
