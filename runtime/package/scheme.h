#pragma once

#include <optional>

#include "runtime/base/shape.h"

namespace rlxc {

// How a tensor's elements are stored: in blocks of so many elements and bytes.
struct Scheme {
  int block_elements = 1, block_bytes = 1;
  std::optional<DType> dense = {};  // Absent if the scheme is quantized.
};

// A package may name any scheme, so an unknown one is no error until its elements are wanted.
std::optional<Scheme> find_scheme(std::string_view name);

}  // namespace rlxc
