#pragma once

#include "compiler/frontend/ck/file.h"
#include "compiler/frontend/decoder/description.h"

namespace rlxc::ck {

// Throws if the model has something that CK IR cannot say, and that matters within `context` positions.
void check_expressible(const decoder::Description& model, int64_t context);

File from_description(const decoder::Description& model, bool is_backward);

// From a Hugging Face config.json. An absent size, epsilon or theta has CK's default, not that of transformers.
File from_config(std::string_view json, bool is_backward, const decoder::Warn& warn);

}  // namespace rlxc::ck
