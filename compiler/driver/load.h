#pragma once

#include "compiler/frontend/onnx/import.h"
#include "compiler/frontend/rlx/description.h"
#include "runtime/package/package.h"

namespace rlxc {

struct LoadOptions {
  DimRanges ranges = {};
  std::string weights = {};  // What has the tensors of an RLX graph or a CK IR file.
  std::optional<rlx::Dialect> dialect = {};
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  std::string quantize = {};  // These two are for language models.
  bool keeps_f32 = false;
};

// Reads an ONNX model, a GGUF file, a Hugging Face folder, CK IR, graph text, or an RLX graph as JSON or in a package,
// told apart by content.
Graph load_graph(const std::string& path, const LoadOptions& options = {});

// A CK IR file, or the one for a GGUF file, a Hugging Face folder or its config, lowered for `mode` unless that is
// empty.
std::string to_ck_ir(const std::string& path, std::string_view mode,
                     const std::function<void(const std::string&)>& warn);

// Throws if `output` is one of a model's files, or the settings or tensors in one of its folders.
void refuse_to_overwrite(const std::string& output, const std::set<std::string>& sources);

}  // namespace rlxc
