#pragma once

#include "compiler/custom/definition.h"
#include "compiler/graph/graph.h"

namespace rlxc {

// Bounds for symbolic extents, by name. Equal ends pin one.
using DimRanges = std::map<std::string, Range>;

// `path` is where `file` came from; external data lies beside it. A kernel serves the operator whose name it has.
Graph import_onnx(const Blob& file, const std::string& path, const DimRanges& ranges,
                  std::span<const custom::Definition> kernels = {});

}  // namespace rlxc
