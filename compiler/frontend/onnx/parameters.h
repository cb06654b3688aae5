#pragma once

// Which initializers training may change. ONNX stores a model's parameters and the numbers in its formulas alike.

#include "compiler/frontend/onnx/proto.h"

namespace rlxc::onnx {

bool may_be_parameter(const StoredTensor& initializer);

// `x` as the input of `node` at `position`. Where that is a statistic or a setting, it is a copy that is not learned,
// since exporters store equal initializers once, and so another node may have the same one as its parameter.
Tensor as_operand(const NodeProto& node, size_t position, Tensor x);

}  // namespace rlxc::onnx
