#pragma once

#include "compiler/graph/graph.h"

namespace rlxc {

// A way to store a fixed number of consecutive values in a fixed number of bytes.
struct QuantizedFormat {
  std::string_view name;
  int64_t block_elements, block_bytes;
  Tensor (*decode)(Tensor blocks);  // From u8[blocks, block_bytes] to f32[blocks, block_elements], exactly.
};

std::span<const QuantizedFormat> quantized_formats();

// The f32 values of `shape` that the u8 tensor `bytes` holds, in blocks along the last axis.
Tensor dequantize(const QuantizedFormat& format, Tensor bytes, const Shape& shape);

}  // namespace rlxc
