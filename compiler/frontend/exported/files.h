#pragma once

// Which files of a Hugging Face folder make up an ONNX export. They lie in it, or in its subfolder `onnx`.

#include <filesystem>

#include "runtime/base/json.h"

namespace rlxc::exported {

struct Files {
  std::filesystem::path step;  // The decoder that takes a past.
  // An encoder-decoder also has its encoder, and the decoder that takes no past. A merged `step` is that too.
  std::filesystem::path encoder = {}, first_step = {};
};

// Whether it has ONNX files and no safetensors.
bool is_export(const std::filesystem::path& folder);

// Its config.json or, under the same keys, what ONNX Runtime GenAI's builder writes in place of that.
JsonReader read_config(const std::filesystem::path& folder);

// `chosen` is empty, or one of the folder's ONNX files. Then the others are those that end alike, as in `_int8.onnx`.
Files find_files(const std::filesystem::path& folder, const std::filesystem::path& chosen, bool has_encoder);

}  // namespace rlxc::exported
