#pragma once

#include "runtime/base/array.h"

namespace rlxc {

// NumPy's .npy format. Reading takes either byte order and either axis order.
bool is_npy(const Blob& file);
Array parse_npy(const Blob& file);
std::string npy_bytes(const Array& array);

}  // namespace rlxc
