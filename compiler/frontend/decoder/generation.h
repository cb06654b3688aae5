#pragma once

#include <filesystem>

#include "runtime/base/blob.h"
#include "runtime/base/json.h"

namespace rlxc::decoder {

// What a model says about generating with it, under the keys of generation_config.json.
struct Generation {
  Ints stop_tokens;
  nlohmann::json rules;          // What changes even greedy tokens. The runtime applies or refuses each.
  nlohmann::json sampling;       // How it suggests that tokens are drawn.
  std::vector<Ints> start = {};  // Of an encoder-decoder's output: for each position, the tokens to choose from.

  static Generation of_folder(const std::filesystem::path& folder, const JsonReader& config);
  void read(const JsonReader& generation_config);  // All but the stop tokens.
  Blob sidecar() const;
};

}  // namespace rlxc::decoder
