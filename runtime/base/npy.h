#pragma once

#include "runtime/base/array.h"

namespace rlxc {

// NumPy's .npy format. Reading takes either byte order and either axis order.
Array parse_npy(const Blob& file);
std::string npy_bytes(const Array& array);

}  // namespace rlxc
