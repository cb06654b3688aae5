#pragma once

#include "compiler/frontend/onnx/shape_folder.h"

namespace rlxc::python {

// A graph that a front end written in Python is building. Its tensors point at it, so it never moves.
struct GraphBuilder {
  GraphBuilder() = default;
  GraphBuilder(const GraphBuilder&) = delete;

  Graph graph;
  onnx::ShapeFolder folder{graph};
};

}  // namespace rlxc::python
