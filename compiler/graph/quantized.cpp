#include "compiler/graph/quantized.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/graph/build.h"
#include "compiler/graph/composites.h"

namespace rlxc {
namespace {

using Fields = QuantizedFormat::Fields;

constexpr int kEachByte = 0x01010101, kSignBits = static_cast<int>(0x80808080);

Tensor stored_at(Tensor blocks, int64_t offset, int64_t count, DType dtype) {
  return from_bytes(slice(blocks, 2, offset, count * size_of(dtype)), dtype);
}

Tensor half_at(Tensor blocks, int64_t offset) { return stored_at(blocks, offset, 1, DType::F16); }

Tensor low_bits(Tensor words, int bits) { return words & like(words, ((1 << bits) - 1) * kEachByte); }

// The quads of `size` bytes that come in groups. A group's codes are the lowest `bits` of each byte, then the next
// lowest.
Tensor quads_at(Tensor blocks, int64_t offset, int64_t size, int bits, int64_t group) {
  const Shape outer = blocks.shape().drop_back(1);
  const Tensor words =
      reshape(stored_at(blocks, offset, size / 4, DType::I32), outer.append({size / group, 1, group / 4}));
  const Tensor shifts = cast(iota(*blocks.graph, {8 / bits, 1}, 0), DType::I32) * bits;
  return reshape(low_bits(words >> shifts, bits), outer.append({size * 2 / bits}));
}

// The quads of a word whose bit i belongs to code i. The product moves four neighbouring bits a byte apart.
Tensor bit_quads_at(Tensor blocks, int64_t offset) {
  const Tensor shifts = cast(iota(*blocks.graph, {8}, 0), DType::I32) * 4;
  return low_bits(((stored_at(blocks, offset, 1, DType::I32) >> shifts) & like(shifts, 15)) * 0x204081, 1);
}

Fields split_q4_0(Tensor blocks) { return {.low = quads_at(blocks, 2, 16, 4, 16), .scale = half_at(blocks, 0)}; }

Fields split_q4_1(Tensor blocks) {
  return {.low = quads_at(blocks, 4, 16, 4, 16), .scale = half_at(blocks, 0), .min = half_at(blocks, 2)};
}

Fields split_q5_0(Tensor blocks) {
  return {.low = quads_at(blocks, 6, 16, 4, 16), .scale = half_at(blocks, 0), .high = bit_quads_at(blocks, 2)};
}

Fields split_q5_1(Tensor blocks) {
  return {.low = quads_at(blocks, 8, 16, 4, 16),
          .scale = half_at(blocks, 0),
          .high = bit_quads_at(blocks, 4),
          .min = half_at(blocks, 2)};
}

// Flipping the sign bit of a signed byte adds 128.
Fields split_q8_0(Tensor blocks) {
  const Tensor words = stored_at(blocks, 2, 8, DType::I32);
  const Tensor high = make(OpKind::Xor, {words >> 4, like(words, 8 * kEachByte)});
  return {.low = low_bits(words, 4),
          .scale = half_at(blocks, 0),
          .high = low_bits(high, 4),
          .bytes = make(OpKind::Xor, {words, like(words, kSignBits)})};
}

// Twelve bytes hold eight scales and eight minima of 6 bits. The last four of each borrow their top bits from the
// first.
Fields with_six_bit_scales(Tensor blocks, Tensor low, Tensor high = {}) {
  const auto bytes = [&](int64_t offset) { return cast(slice(blocks, 2, offset, 4), DType::I32); };
  const auto join = [](Tensor first, Tensor nibbles) {
    return concat({first & like(first, 63), (nibbles & like(first, 15)) | (first >> 6 << 4)}, 2);
  };
  return {.low = low,
          .scale = half_at(blocks, 0),
          .high = high,
          .sub_scale = cast(join(bytes(4), bytes(12)), DType::I8),
          .min = half_at(blocks, 2),
          .sub_min = cast(-join(bytes(8), bytes(12) >> 4), DType::I8)};
}

Fields split_q4_k(Tensor blocks) { return with_six_bit_scales(blocks, quads_at(blocks, 16, 128, 4, 32)); }

Fields split_q5_k(Tensor blocks) {
  return with_six_bit_scales(blocks, quads_at(blocks, 48, 128, 4, 32), quads_at(blocks, 16, 32, 1, 32));
}

Fields split_q6_k(Tensor blocks) {
  return {.low = quads_at(blocks, 0, 128, 4, 64),
          .scale = half_at(blocks, 208),
          .high = quads_at(blocks, 128, 64, 2, 32),
          .sub_scale = stored_at(blocks, 192, 16, DType::I8)};
}

// Stores the scale that maps the value of largest size to `extreme_code`, and returns its reciprocal.
float store_scale(std::span<const float> values, float extreme_code, bool keeps_sign, std::byte* block) {
  const float extreme = *std::ranges::max_element(values, {}, [](float x) { return std::abs(x); });
  const float scale = (keeps_sign ? extreme : std::abs(extreme)) / extreme_code;
  Scalar::of(DType::F16, scale).store(DType::F16, block);
  return std::isnormal(scale) ? 1 / scale : 0;
}

void encode_q4_0(std::span<const float> values, std::byte* block) {
  const float factor = store_scale(values, -8, true, block);
  const auto code = [&](int i) { return std::min(static_cast<int>(values[i] * factor + 8.5F), 15); };
  for (int i = 0; i < 16; ++i) block[2 + i] = static_cast<std::byte>(code(i) | code(i + 16) << 4);
}

void encode_q8_0(std::span<const float> values, std::byte* block) {
  const float factor = store_scale(values, 127, false, block);
  for (int i = 0; i < 32; ++i) block[2 + i] = static_cast<std::byte>(std::lround(values[i] * factor));
}

constexpr auto kFormats = std::to_array<QuantizedFormat>({
    {"q4_0", 2, 32, 18, 0, 8, split_q4_0, encode_q4_0},
    {"q4_1", 3, 32, 20, 0, 0, split_q4_1},
    {"q5_0", 6, 32, 22, 1, 16, split_q5_0},
    {"q5_1", 7, 32, 24, 1, 0, split_q5_1},
    {"q8_0", 8, 32, 34, 4, 128, split_q8_0, encode_q8_0},
    {"q4_k", 12, 256, 144, 0, 0, split_q4_k},
    {"q5_k", 13, 256, 176, 1, 0, split_q5_k},
    {"q6_k", 14, 256, 210, 2, 32, split_q6_k},
});

Tensor interleave(Tensor quads, int bits) {
  if (!quads) return {};
  const Dim rows = quads.shape()[0];
  const Tensor blocks = reshape(quads, {rows, quads.shape().drop_front(1).elements() / 8, 8});
  Tensor words = slice(blocks, 2, 0, bits);
  for (int first = bits; first < 8; first += bits) words = words | (slice(blocks, 2, first, bits) << first);
  return words;
}

Tensor unpack_blocks(Tensor blocks, const Attributes& attributes, const PlaneLayout& layout) {
  const QuantizedFormat& format = *find_quantized_format(attributes.as<DequantizeAttrs>().format);
  return transpose(unpack(format.split(blocks), format.high_bits, format.zero_point, layout), {1, 0});
}

}  // namespace

std::span<const QuantizedFormat> quantized_formats() { return kFormats; }

const QuantizedFormat* find_quantized_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &QuantizedFormat::name);
  return found == kFormats.end() ? nullptr : found;
}

Tensor dequantize(const QuantizedFormat& format, Tensor bytes, const Shape& shape) {
  if (shape.rank() == 0 || shape[-1] % format.block_elements != 0) {
    throw Error("the rows of {} are not whole {} blocks of {} values", shape, format.name, format.block_elements)
        .fix("pad the rows, or store this tensor in another format");
  }
  const Shape blocks = {shape.drop_back(1).elements(), shape[-1] / format.block_elements, format.block_bytes};
  if (bytes.dtype() != DType::U8 || bytes.shape().elements() != blocks.elements()) {
    throw Error("{} values in {} take {} bytes of u8, but it has {}", shape, format.name, blocks.elements(),
                bytes.node().type)
        .fix("check the tensor's format and shape");
  }
  return reshape(make(OpKind::Dequantize, {reshape(bytes, blocks)}, DequantizeAttrs{std::string(format.name)}), shape);
}

Tensor in_panels(Tensor matrix) {
  const bool is_done =
      matrix.is(OpKind::Unpack) || (matrix.is(OpKind::Pack) && matrix.attrs<PackAttrs>().panels == Panels{kPanelWidth});
  return is_done ? matrix : pack(matrix, {kPanelWidth});
}

Tensor unpack(const Fields& fields, int high_bits, int zero_point, const PlaneLayout& layout) {
  const Dim weights_per_row = fields.low.shape().drop_front(1).elements() * 4;
  const auto plane = [&](Tensor field, DType dtype, double absent) {
    if (!field) return constant(*fields.low.graph, dtype, Scalar::of(dtype, absent));
    const Dim count = field.shape().drop_front(1).elements();
    const Panels panels = layout.panels(field.dtype(), (weights_per_row / max(count, 1)).offset());
    return pack(transpose(reshape(field, {field.shape()[0], count}), {1, 0}), panels);
  };
  const bool has_bytes = layout.keeps_bytes && fields.bytes;
  return make(OpKind::Unpack,
              {plane(has_bytes ? fields.bytes : interleave(fields.low, kLowBits), DType::I32, 0),
               plane(has_bytes ? Tensor() : interleave(fields.high, high_bits), DType::I32, 0),
               plane(fields.scale, DType::F16, 1), plane(fields.sub_scale, DType::I8, 1),
               plane(fields.min, DType::F16, 0), plane(fields.sub_min, DType::I8, 1)},
              UnpackAttrs{zero_point, has_bytes ? kByteBits : kLowBits});
}

Tensor as_unpack(Tensor dequantized, const PlaneLayout& layout) {
  return unpack_blocks(dequantized.input(0), dequantized.attributes(), layout);
}

Tensor decompose_dequantize(std::span<const Tensor> inputs, const Attributes& attributes) {
  return unpack_blocks(inputs[0], attributes, {});
}

}  // namespace rlxc
