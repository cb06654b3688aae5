#pragma once

#include <map>

#include "compiler/frontend/onnx/proto.h"

namespace rlxc::onnx {

// The values that a run reads only if it takes certain branches of Ifs, each with a text that stands for those
// branches. The graph's nesting must have been checked.
std::map<std::string, std::string> read_only_in_branches(const GraphProto& graph);

}  // namespace rlxc::onnx
