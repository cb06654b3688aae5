#pragma once

#include "compiler/frontend/onnx/import.h"
#include "compiler/frontend/rlx/description.h"
#include "runtime/package/package.h"

namespace rlxc {

struct LoadOptions {
  DimRanges ranges = {};
  std::string weights = {};  // A package that has an RLX graph's tensors.
  std::optional<rlx::Dialect> dialect = {};
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  std::string quantize = {};  // These two are for language models.
  bool keeps_f32 = false;
  std::vector<std::string> kernel_paths = {}, kernel_texts = {};  // For an ONNX model's custom operators.
};

std::vector<custom::Definition> read_kernels(const LoadOptions& options);

// Reads an ONNX model, a GGUF file, a Hugging Face folder, graph text, kernel text, or an RLX graph as JSON or in a
// package, told apart by content. With an empty path, the one kernel in the options is the model.
Graph load_graph(const std::string& path, const LoadOptions& options = {});

}  // namespace rlxc
