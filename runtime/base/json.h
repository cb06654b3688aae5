#pragma once

#include <nlohmann/json.hpp>

namespace rlxc {

// Parses a user's file, of at most 256 MiB and 64 levels.
nlohmann::json parse_json(std::string_view text);

}  // namespace rlxc
