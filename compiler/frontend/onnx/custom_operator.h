#pragma once

// The operators that users' kernels supply.

#include "compiler/custom/definition.h"
#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {

using Kernels = std::span<const custom::Definition>;

std::string qualified_name(const NodeProto& node);  // As in "com.example.Histogram", or "Relu".
const custom::Definition* find_kernel(Kernels kernels, const NodeProto& node);
Results run_kernel(const custom::Definition& kernel, Call& call);

}  // namespace rlxc::onnx
