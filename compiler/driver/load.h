#pragma once

#include "compiler/frontend/onnx/import.h"

namespace rlxc {

// Reads an ONNX model or graph text, told apart by content.
Graph load_graph(const std::string& path, const DimRanges& ranges = {});

}  // namespace rlxc
