#pragma once

#include "compiler/graph/graph.h"

namespace rlxc::onnx {

// Exporters widen a 16-bit checkpoint to f32, and a decode step takes as long as its weights take to arrive. So in a
// graph that appends to a past, each matrix that 16 bits hold exactly is cast to those and back. That changes no value,
// and lets a back end store the narrow one.
Graph mark_exact_halves(Graph graph);

}  // namespace rlxc::onnx
