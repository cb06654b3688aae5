#pragma once

// Block-quantized weights. Each format is a way to store the same few fields, and kernels know only those:
//
//   value = scale * sub_scale * (low + 16 * high - zero_point) + min * sub_min
//
// `unpack` takes each field as a matrix with a column for each of the N rows of weights. The codes are planes of i32
// words: 4 low bits and 0, 1, 2 or 4 high ones, or else 8 low bits. A block of 32 codes takes as many words as the
// plane has bits, and its quad q (codes 4q to 4q + 3) has a byte each in word q % bits, from bit q / bits * bits. With
// 4 bits:
//
//   word 0 = 19 3 | 18 2 | 17 1 | 16 0      so one mask, after at most one shift, gives the operand of a byte dot
//   product.

#include "compiler/graph/graph.h"

namespace rlxc {

// One width suits NEON, AVX2 and AVX-512, so one copy of the weights serves them all.
constexpr int64_t kPanelWidth = 16;

constexpr int64_t kBlockSize = 32, kLowBits = 4, kByteBits = 8;

// The inputs of `unpack`. A field that a format lacks is a scalar.
enum class Field : uint8_t { Low, High, Scale, SubScale, Min, SubMin };

// `quantize` stores a block of 32 values as these i32 words: signed bytes, and then the bits of f32s.
enum BlockWord : uint8_t { kBlockCodes = 0, kBlockScale = 8, kBlockSum = 9, kBlockHalfSums = 10, kBlockWords = 12 };

struct QuantizedFormat {
  // Each is [rows, blocks, some count]. The codes come as quads, in order.
  struct Fields {
    Tensor low, scale, high = {}, sub_scale = {}, min = {}, sub_min = {};
    Tensor bytes = {};  // low + 16 * high, if the format stores whole bytes.
  };

  std::string_view name;
  int gguf_type;
  int64_t block_elements, block_bytes;
  int high_bits, zero_point;
  Fields (*split)(Tensor blocks);
  void (*encode)(std::span<const float> values, std::byte* block) = nullptr;
};

std::span<const QuantizedFormat> quantized_formats();
const QuantizedFormat* find_quantized_format(std::string_view name);

// The f32 values of `shape` that the u8 tensor `bytes` holds, in blocks along the last axis.
Tensor dequantize(const QuantizedFormat& format, Tensor bytes, const Shape& shape);

// How a back end wants the planes stored. The default is the CPU's.
struct PlaneLayout {
  // For a plane of that type, each of whose elements stands for `span` weights of its column.
  std::function<Panels(DType dtype, int64_t span)> panels = [](DType, int64_t) { return Panels{kPanelWidth}; };
  bool keeps_bytes = false;  // Codes that are stored as bytes make one plane of 8 bits, not two of 4.
};

// The f32 matrix, with a column for each row of the fields, whose planes `init` makes from them.
Tensor unpack(const QuantizedFormat::Fields& fields, int high_bits, int zero_point, const PlaneLayout& layout = {});

// The values of a `dequantize` node, as a transposed `unpack`.
Tensor as_unpack(Tensor dequantized, const PlaneLayout& layout);

Tensor in_panels(Tensor matrix);

}  // namespace rlxc
