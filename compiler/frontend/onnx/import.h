#pragma once

#include "compiler/custom/definition.h"
#include "compiler/graph/graph.h"

namespace rlxc {

// Bounds for symbolic extents, by name. Equal ends pin one.
using DimRanges = std::map<std::string, Range>;

// `path` is where `file` came from; external data lies beside it. A kernel serves the operator whose name it has.
// A float initializer of one element is folded into the kernels, unless it has an axis and the model `is_trained`.
Graph import_onnx(const Blob& file, const std::string& path, const DimRanges& ranges,
                  std::span<const custom::Definition> kernels = {}, bool is_trained = false);

// Adds a model to a graph, with these values for its inputs, and returns its outputs. It has no alternatives, so what
// it presumes is required.
std::vector<Graph::Output> inline_onnx(Graph& graph, const Blob& file, const std::string& path,
                                       const std::map<std::string, Tensor>& inputs);

}  // namespace rlxc
