#pragma once

// Tensors of integer codes that stand for (code - zero) * scale.

#include "compiler/graph/graph.h"

namespace rlxc {

constexpr int kSignShift = 128;

inline bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

// The same bytes as u8 or as i8. Each number moves by kSignShift if their type changes, so differences stay.
Tensor with_byte_type(Tensor bytes, DType dtype);

Tensor minus_zero_point(Tensor codes, Tensor zero, DType dtype);  // `zero` may be empty.

// Rounds, adds the zero point, and saturates to its type. Signed bytes are made by way of unsigned ones, which is what
// byte products read.
Tensor to_codes(Tensor scaled, Tensor zero);

struct Quantized {
  Tensor codes, scale, zero;  // The last two broadcast to the first.

  Tensor values() const;  // In f32.
};

// As u8, over a range that holds all of `x`, and 0.
Quantized quantize_dynamically(Tensor x);

// The bytes from which `x` is computed, if it is, through any views. The scale has `x`'s type.
std::optional<Quantized> find_quantized(Tensor x);

}  // namespace rlxc
