#pragma once

#include <filesystem>

#include "compiler/frontend/decoder/generation.h"

namespace rlxc::exported {

// Adds the tokens that an encoder-decoder's output starts with, as transformers' `generate` finds them.
void read_start_tokens(const std::filesystem::path& folder, const JsonReader& config, decoder::Generation& generation);

}  // namespace rlxc::exported
