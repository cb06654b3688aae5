#pragma once

#include "runtime/base/array.h"

namespace rlxc::onnx {

// A TensorProto in a file of its own, as a model's input or output: an element of a narrow type takes a byte.
Array parse_tensor_file(const Blob& file, const std::string& path);

}  // namespace rlxc::onnx
