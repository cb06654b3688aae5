#pragma once

#include <vector>

#include "runtime/base/array.h"

namespace rlxc::cli {

using NamedArrays = std::vector<std::pair<std::string, Array>>;

bool is_npz(const Blob& file);
NamedArrays read_npz(const std::string& path);
void write_npz(const std::string& path, const NamedArrays& arrays);

}  // namespace rlxc::cli
