#pragma once

#include "compiler/frontend/ck/file.h"
#include "compiler/frontend/decoder/description.h"

namespace rlxc::ck {

// The model that a config stands for, with the names that Hugging Face gives to these tensors.
decoder::ModelSpec spec_of(const Config& config, decoder::Checkpoint& tensors);

// Throws unless the config gives the same model back, within `context` positions.
Config config_of(const decoder::ModelSpec& model, int64_t context);

File from_spec(const decoder::ModelSpec& model, bool is_backward);

// From a Hugging Face config.json. An absent size, epsilon or theta has CK's default, not that of transformers.
File from_config(std::string_view json, bool is_backward, const decoder::Warn& warn);

}  // namespace rlxc::ck
