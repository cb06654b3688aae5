#pragma once

#include "runtime/base/json.h"

namespace rlxc {

// Changes the tree of a tokenizer.json as transformers 5 does when it loads a folder. `config` is the folder's
// tokenizer_config.json, with the older special_tokens_map.json merged in, and added_tokens.json as its `added_tokens`.
void apply_tokenizer_config(const JsonReader& config, nlohmann::json& tokenizer);

}  // namespace rlxc
