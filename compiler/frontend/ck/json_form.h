#pragma once

#include "compiler/frontend/ck/file.h"

namespace rlxc::ck {

// Whether a JSON object is meant as CK IR, however wrong the rest of it is.
bool is_ck_ir(std::string_view json);

// Checks all that does not depend on running the nodes.
File read_json(std::string_view json);

// In CK's own layout, since CK finds keys by searching the text.
std::string write_json(const File& file);

}  // namespace rlxc::ck
