#pragma once

#include "cli/common/commands.h"
#include "runtime/base/array.h"
#include "runtime/executable/executable.h"

namespace rlxc::cli {

// A .npy file or, if there is a parser for them, an ONNX tensor.
Array read_array(const std::string& path, TensorParser parse_onnx_tensor);
Arrays read_inputs(const Options& options, TensorParser parse_onnx_tensor);

// Makes up the inputs that are missing. docs/cli.md says how.
void add_random_inputs(const Executable& executable, const Options& options, Arrays& inputs);

}  // namespace rlxc::cli
