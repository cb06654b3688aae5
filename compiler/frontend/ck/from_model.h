#pragma once

#include "compiler/frontend/ck/file.h"
#include "compiler/frontend/decoder/description.h"

namespace rlxc::ck {

// Throws unless the weights are of the model that the file describes. Those without settings get that model's spec.
void match_weights(const File& file, decoder::Description& weights);

// Throws if the file would not give the same model back.
File from_spec(const decoder::ModelSpec& model, bool is_backward);

// From a Hugging Face config.json. An absent size, epsilon or theta has CK's default, not that of transformers.
File from_config(std::string_view json, bool is_backward, const decoder::Warn& warn);

}  // namespace rlxc::ck
