#pragma once

// Block-quantized weights. Each format is a way to store the same few fields, and kernels know only those:
//
//   value = scale * sub_scale * (code - zero_point) + min * sub_min
//
// `unpack` takes each field as a matrix with a column for each of the N rows of weights. A code is an unsigned byte,
// and four neighbouring ones make a quad. It is stored in one of three ways.
//
// 1. As its bits, in planes of i32 words: 2 or 4 low bits and 0, 1, 2 or 4 high ones, or else 8 low bits. A block of 32
//    codes takes as many words as the plane has bits, and its quad q (codes 4q to 4q + 3) has a byte each in word
//    q % bits, from bit q / bits * bits. So one mask, after at most one shift, gives the operand of a byte dot product.
//    With 4 bits:
//
//      word 0 = 19 3 | 18 2 | 17 1 | 16 0
//
// 2. As 4 such bits, which pick one of 16 `levels`.
// 3. As an entry of a codebook, which holds 4 codes in an i32 or 8 in an i64. The low plane has a byte of each entry's
//    number, in order, and the high plane is of u8s that pack the numbers' other bits. Where a plane of 1 bit has a
//    sign set, the code is mirrored about the zero point, which is a power of two.

#include "compiler/graph/graph.h"

namespace rlxc {

// One width suits NEON, AVX2 and AVX-512, so one copy of the weights serves them all.
constexpr int64_t kPanelWidth = 16;

constexpr int64_t kBlockSize = 32, kLowBits = 4, kByteBits = 8;

// The inputs of `unpack`. A field that a format lacks is a scalar, but the last two are left out.
enum class Field : uint8_t { Low, High, Scale, SubScale, Min, SubMin, Signs, Codebook };

// `quantize` stores a block of 32 values as these i32 words: signed bytes, and then the bits of f32s.
enum BlockWord : uint8_t { kBlockCodes = 0, kBlockScale = 8, kBlockSum = 9, kBlockHalfSums = 10, kBlockWords = 12 };

struct QuantizedFormat {
  // Each is [rows, blocks, some count]. The codes come as quads, in order.
  struct Fields {
    Tensor low, scale, high = {}, sub_scale = {}, min = {}, sub_min = {};
    Tensor signs = {}, codebook = {};  // With these, `low` and `high` are as their planes hold them.
    Tensor bytes = {};                 // The whole codes, if the format stores them so.
    int high_bits = 0;
    UnpackAttrs attrs = {};
  };

  std::string_view name;
  std::optional<int> gguf_type;
  int64_t block_elements, block_bytes;
  Fields (*split)(Tensor blocks);
  void (*encode)(std::span<const float> values, std::byte* block) = nullptr;
};

std::span<const QuantizedFormat> quantized_formats();
std::string gguf_format_names();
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
Tensor unpack(const QuantizedFormat::Fields& fields, const PlaneLayout& layout = {});

// The values of a `dequantize` node, as a transposed `unpack`.
Tensor as_unpack(Tensor dequantized, const PlaneLayout& layout);

float fp8_value(uint8_t bits);  // E4M3, which has no infinity.

// Whether the weights are an `unpack` that can meet `quantize`d activations.
bool has_integer_codes(const Node& weights);

Tensor in_panels(Tensor matrix);
// The rows that a CPU multiplies at once. Each column of a panel holds that many in a 32-bit word.
int64_t panel_depth(DType dtype);

}  // namespace rlxc
