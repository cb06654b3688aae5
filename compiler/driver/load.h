#pragma once

#include "compiler/frontend/onnx/import.h"
#include "compiler/frontend/rlx/description.h"
#include "runtime/package/package.h"

namespace rlxc {

struct LoadOptions {
  DimRanges ranges = {};
  std::string weights = {};  // What has the tensors of an RLX graph or a CK IR file, or an export's decoder.
  std::optional<rlx::Dialect> dialect = {};
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  std::string quantize = {};
  bool keeps_f32 = false;                                         // For language models.
  std::vector<std::string> kernel_paths = {}, kernel_texts = {};  // For an ONNX model's custom operators.
  int ranks = 1, rank = 0;     // Among how many to split a language model, and whose part to load.
  bool adds_backward = false;  // That entry point.
};

std::vector<custom::Definition> read_kernels(const LoadOptions& options);

// Reads an ONNX model, a GGUF file, a Hugging Face folder, CK IR, graph text, kernel text, or an RLX graph as JSON or
// in a package, told apart by content. With an empty path, the one kernel in the options is the model.
Graph load_graph(const std::string& path, const LoadOptions& options = {});

// A CK IR file, or the one for a GGUF file, a Hugging Face folder or its config, lowered for `mode` unless that is
// empty.
std::string to_ck_ir(const std::string& path, std::string_view mode,
                     const std::function<void(const std::string&)>& warn);

// Throws if `output` is one of a model's files, or the settings or tensors in one of its folders.
void refuse_to_overwrite(const std::string& output, const std::set<std::string>& sources);

}  // namespace rlxc
