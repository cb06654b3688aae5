#pragma once

#include <filesystem>

#include "compiler/graph/graph.h"

namespace rlxc::exported {

// The ONNX export in a Hugging Face folder, as a decoder with a cache and, if it has one, an `encoder`.
// `chosen` is as in files.h.
Graph import_folder(const std::filesystem::path& folder, const std::filesystem::path& chosen);

}  // namespace rlxc::exported
