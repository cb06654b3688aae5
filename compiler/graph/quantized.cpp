#include "compiler/graph/quantized.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "compiler/graph/build.h"
#include "compiler/graph/codebooks.h"
#include "compiler/graph/composites.h"

namespace rlxc {
namespace {

using Fields = QuantizedFormat::Fields;

constexpr int kEachByte = 0x01010101, kSignBits = static_cast<int>(0x80808080);

Tensor stored_at(Tensor blocks, int64_t offset, int64_t count, DType dtype) {
  return from_bytes(slice(blocks, 2, offset, count * size_of(dtype)), dtype);
}

Tensor half_at(Tensor blocks, int64_t offset) { return stored_at(blocks, offset, 1, DType::F16); }

Tensor words_at(Tensor blocks, int64_t offset, int64_t count) { return stored_at(blocks, offset, count, DType::I32); }

Tensor as_i32(Tensor x) { return cast(x, DType::I32); }

Tensor masked(Tensor x, int mask) { return x & like(x, mask); }

Tensor low_bits(Tensor words, int bits) { return masked(words, ((1 << bits) - 1) * kEachByte); }

// Each group of numbers, then that group shifted down by `bits`, and so on: `count` times in all.
Tensor shifted(Tensor numbers, int bits, int count, int64_t group = 1) {
  const Shape outer = numbers.shape().drop_back(1);
  const Dim size = numbers.shape()[-1];
  const Tensor shifts = as_i32(iota(*numbers.graph, {count, 1}, 0)) * bits;
  return reshape(reshape(as_i32(numbers), outer.append({size / group, 1, group})) >> shifts,
                 outer.append({size * count}));
}

// The numbers in `size` bytes that come in groups. A group's are the lowest `bits` of each byte, then the next lowest.
Tensor numbers_at(Tensor blocks, int64_t offset, int64_t size, int bits, int64_t group) {
  return masked(shifted(slice(blocks, 2, offset, size), bits, 8 / bits, group), (1 << bits) - 1);
}

// The same, as quads.
Tensor quads_at(Tensor blocks, int64_t offset, int64_t size, int bits, int64_t group) {
  return low_bits(shifted(words_at(blocks, offset, size / 4), bits, 8 / bits, group / 4), bits);
}

// The quads of bytes whose bit i belongs to code i. The product moves four neighbouring bits a byte apart.
Tensor bit_quads(Tensor bytes) { return low_bits(masked(shifted(bytes, 4, 2), 15) * 0x204081, 1); }

// Every `step`th number, from `first`.
Tensor every(Tensor numbers, int64_t step, int64_t first) {
  return slice(numbers, 2, first, numbers.shape()[2] / step, step);
}

// Packs neighbouring numbers of `bits` into u8s, the first lowest.
Tensor in_bytes(Tensor numbers, int bits) {
  Tensor bytes = every(numbers, 8 / bits, 0);
  for (int i = 1; i < 8 / bits; ++i) bytes = bytes | (every(numbers, 8 / bits, i) << i * bits);
  return cast(bytes, DType::U8);
}

// Signed sub-scales, from 4 low bits and 2 high ones.
Tensor six_bit_scales(Tensor low, Tensor high) { return cast((low | (high << 4)) + -32, DType::I8); }

Fields split_q4_0(Tensor blocks) {
  return {.low = quads_at(blocks, 2, 16, 4, 16), .scale = half_at(blocks, 0), .attrs = {.zero_point = 8}};
}

Fields split_q4_1(Tensor blocks) {
  return {.low = quads_at(blocks, 4, 16, 4, 16), .scale = half_at(blocks, 0), .min = half_at(blocks, 2)};
}

Fields split_q5_0(Tensor blocks) {
  return {.low = quads_at(blocks, 6, 16, 4, 16),
          .scale = half_at(blocks, 0),
          .high = bit_quads(slice(blocks, 2, 2, 4)),
          .high_bits = 1,
          .attrs = {.zero_point = 16}};
}

Fields split_q5_1(Tensor blocks) {
  return {.low = quads_at(blocks, 8, 16, 4, 16),
          .scale = half_at(blocks, 0),
          .high = bit_quads(slice(blocks, 2, 4, 4)),
          .min = half_at(blocks, 2),
          .high_bits = 1};
}

// Flipping the sign bit of a signed byte adds 128.
Fields split_q8_0(Tensor blocks) {
  const Tensor words = words_at(blocks, 2, 8), bytes = make(OpKind::Xor, {words, like(words, kSignBits)});
  return {.low = low_bits(words, 4),
          .scale = half_at(blocks, 0),
          .high = low_bits(bytes >> 4, 4),
          .bytes = bytes,
          .high_bits = 4,
          .attrs = {.zero_point = 128}};
}

Fields split_q2_k(Tensor blocks) {
  const Tensor both = as_i32(slice(blocks, 2, 0, 16));
  return {.low = quads_at(blocks, 16, 64, 2, 32),
          .scale = half_at(blocks, 80),
          .sub_scale = in_bytes(masked(both, 15), 4),
          .min = -half_at(blocks, 82),
          .sub_min = in_bytes(both >> 4, 4),
          .attrs = {.low_bits = 2, .has_nibbles = true}};
}

Fields split_q3_k(Tensor blocks) {
  return {.low = quads_at(blocks, 32, 64, 2, 32),
          .scale = half_at(blocks, 108),
          .high = quads_at(blocks, 0, 32, 1, 32),
          .sub_scale = six_bit_scales(numbers_at(blocks, 96, 8, 4, 8), numbers_at(blocks, 104, 4, 2, 4)),
          .high_bits = 1,
          .attrs = {.zero_point = 4, .low_bits = 2}};
}

// Twelve bytes hold eight scales and eight minima of 6 bits. The last four of each borrow their top bits from the
// first.
Fields with_scales_and_minima(Tensor blocks, Tensor low, Tensor high = {}) {
  const auto bytes = [&](int64_t offset) { return as_i32(slice(blocks, 2, offset, 4)); };
  const auto join = [](Tensor first, Tensor nibbles) {
    return concat({masked(first, 63), masked(nibbles, 15) | (first >> 6 << 4)}, 2);
  };
  return {.low = low,
          .scale = half_at(blocks, 0),
          .high = high,
          .sub_scale = cast(join(bytes(4), bytes(12)), DType::I8),
          .min = half_at(blocks, 2),
          .sub_min = cast(-join(bytes(8), bytes(12) >> 4), DType::I8),
          .high_bits = high ? 1 : 0};
}

Fields split_q4_k(Tensor blocks) { return with_scales_and_minima(blocks, quads_at(blocks, 16, 128, 4, 32)); }

Fields split_q5_k(Tensor blocks) {
  return with_scales_and_minima(blocks, quads_at(blocks, 48, 128, 4, 32), quads_at(blocks, 16, 32, 1, 32));
}

Fields split_q6_k(Tensor blocks) {
  return {.low = quads_at(blocks, 0, 128, 4, 64),
          .scale = half_at(blocks, 208),
          .high = quads_at(blocks, 128, 64, 2, 32),
          .sub_scale = stored_at(blocks, 192, 16, DType::I8),
          .high_bits = 2,
          .attrs = {.zero_point = 32}};
}

// A zero point that is a power of two is the quickest.
UnpackAttrs with_levels(const Levels& levels) {
  UnpackAttrs attrs{.zero_point = std::bit_ceil<unsigned>(-std::ranges::min(levels))};
  for (const int8_t level : levels) attrs.levels.push_back(level + attrs.zero_point);
  return attrs;
}

Fields split_iq4_nl(Tensor blocks) {
  return {.low = quads_at(blocks, 2, 16, 4, 16), .scale = half_at(blocks, 0), .attrs = with_levels(kIq4Levels)};
}

Fields split_iq4_xs(Tensor blocks) {
  return {.low = quads_at(blocks, 8, 128, 4, 16),
          .scale = half_at(blocks, 0),
          .sub_scale = six_bit_scales(numbers_at(blocks, 4, 4, 4, 1), numbers_at(blocks, 2, 2, 2, 1)),
          .attrs = with_levels(kIq4Levels)};
}

Fields split_mxfp4(Tensor blocks) {
  Fields fields{
      .low = quads_at(blocks, 1, 16, 4, 16), .scale = slice(blocks, 2, 0, 1), .attrs = with_levels(kFp4Levels)};
  fields.attrs.has_exponents = true;
  return fields;
}

// What a block of a format with a grid holds after its scale.
struct GridFields {
  Tensor low, high;   // Of the entries' numbers.
  Tensor signs;       // A byte for each 8 weights.
  Tensor sub_scales;  // Two to a byte. n stands for (n + 1/2) * step.
  double step;
};

template <class Entry, size_t kEntries>
Fields with_grid(Tensor blocks, const std::array<Entry, kEntries>& grid, const GridFields& stored) {
  const auto sizes = std::bit_cast<std::array<uint8_t, sizeof(grid)>>(grid);
  const unsigned zero_point = std::bit_ceil(std::ranges::max(sizes) + 1U);
  const Array codebook = Array::zeros(sizeof(Entry) == 8 ? DType::I64 : DType::I32, {kEntries});
  std::ranges::transform(sizes, codebook.data.data(), [&](uint8_t size) { return std::byte(zero_point + size); });
  return {.low = stored.low,
          .scale = half_at(blocks, 0),
          .high = stored.high,
          .sub_scale = stored.sub_scales,
          .signs = bit_quads(stored.signs),
          .codebook = blocks.graph->weight("codebook", {.array = codebook, .is_table = true}),
          .attrs = {.zero_point = zero_point,
                    .low_bits = kByteBits / sizeof(Entry),
                    .has_nibbles = true,
                    .sub_step = stored.step,
                    .sub_start = stored.step / 2}};
}

// The eighth sign makes an even number of them negative. Bit n of the constant is the parity of n.
Tensor with_eighth_sign(Tensor seven) {
  return seven | (like(seven, 0x6996) >> masked(make(OpKind::Xor, {seven, seven >> 4}), 15) << 7);
}

// Each of the words has the signs of 32 weights, seven for each 8, and then their sub-scale.
GridFields with_signs_and_scales(Tensor low, Tensor words, double step) {
  return {low, {}, with_eighth_sign(masked(shifted(words, 7, 4), 127)), in_bytes(masked(words >> 28, 15), 4), step};
}

Fields split_iq2_xxs(Tensor blocks) {
  const Tensor words = words_at(blocks, 2, 16);
  return with_grid(blocks, kIq2XxsGrid, with_signs_and_scales(every(words, 2, 0), every(words, 2, 1), 0.25));
}

Fields split_iq2_xs(Tensor blocks) {
  const Tensor pairs = slice(blocks, 2, 2, 64), upper = as_i32(every(pairs, 2, 1));
  return with_grid(blocks, kIq2XsGrid,
                   {from_bytes(every(pairs, 2, 0), DType::I32), in_bytes(masked(upper, 1), 1),
                    with_eighth_sign(upper >> 1), slice(blocks, 2, 66, 8), 0.25});
}

Fields split_iq2_s(Tensor blocks) {
  return with_grid(
      blocks, kIq2SGrid,
      {words_at(blocks, 2, 8), slice(blocks, 2, 66, 8), slice(blocks, 2, 34, 32), slice(blocks, 2, 74, 8), 0.25});
}

Fields split_iq3_xxs(Tensor blocks) {
  const Tensor low = words_at(blocks, 2, 16);
  return with_grid(blocks, kIq3XxsGrid, with_signs_and_scales(low, words_at(blocks, 66, 8), 0.5));
}

Fields split_iq3_s(Tensor blocks) {
  return with_grid(
      blocks, kIq3SGrid,
      {words_at(blocks, 2, 16), slice(blocks, 2, 66, 8), slice(blocks, 2, 74, 32), slice(blocks, 2, 106, 4), 2});
}

// No file has the rest: they are what quantized safetensors are turned into.

// An f16 scale, a u8 zero point, and the codes. Those of 4 bits have the block's first half in their low nibbles. The
// minimum is the scale's own plane, times an i8.
template <int kBits>
Fields split_integers(Tensor blocks) {
  const int64_t size = blocks.shape()[2].offset() - 3, middle = kBits == kByteBits ? 127 : 0;
  const Tensor scale = half_at(blocks, 0), zero = masked(as_i32(slice(blocks, 2, 2, 1)), (1 << kBits) - 1);
  Fields fields{.low = {},
                .scale = scale,
                .min = scale,
                .sub_min = cast(-zero + middle, DType::I8),
                .attrs = {.zero_point = middle}};
  if (kBits == kLowBits) {
    fields.low = quads_at(blocks, 3, size, 4, size);
  } else {
    fields.bytes = words_at(blocks, 3, size / 4);
    fields.low = low_bits(fields.bytes, 4);
    fields.high = low_bits(fields.bytes >> 4, 4);
    fields.high_bits = 4;
  }
  return fields;
}

// An f32 scale, and the codes.
Fields split_fp8(Tensor blocks) {
  return {.low = words_at(blocks, 4, blocks.shape()[2].offset() / 4 - 1),
          .scale = stored_at(blocks, 0, 1, DType::F32),
          .attrs = {.low_bits = kByteBits, .is_fp8 = true}};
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
  // As lround, without a call: the float below one half carries no smaller fraction up.
  const auto nearest = [](float x) { return static_cast<int>(x + std::copysign(0x1.fffffep-2F, x)); };
  for (int i = 0; i < 32; ++i) block[2 + i] = static_cast<std::byte>(nearest(values[i] * factor));
}

constexpr auto kFormats = std::to_array<QuantizedFormat>({
    {"q4_0", 2, 32, 18, split_q4_0, encode_q4_0},
    {"q4_1", 3, 32, 20, split_q4_1},
    {"q5_0", 6, 32, 22, split_q5_0},
    {"q5_1", 7, 32, 24, split_q5_1},
    {"q8_0", 8, 32, 34, split_q8_0, encode_q8_0},
    {"q2_k", 10, 256, 84, split_q2_k},
    {"q3_k", 11, 256, 110, split_q3_k},
    {"q4_k", 12, 256, 144, split_q4_k},
    {"q5_k", 13, 256, 176, split_q5_k},
    {"q6_k", 14, 256, 210, split_q6_k},
    {"iq2_xxs", 16, 256, 66, split_iq2_xxs},
    {"iq2_xs", 17, 256, 74, split_iq2_xs},
    {"iq2_s", 22, 256, 82, split_iq2_s},
    {"iq3_xxs", 18, 256, 98, split_iq3_xxs},
    {"iq3_s", 21, 256, 110, split_iq3_s},
    {"iq4_nl", 20, 32, 18, split_iq4_nl},
    {"iq4_xs", 23, 256, 136, split_iq4_xs},
    {"mxfp4", 39, 32, 17, split_mxfp4},
    {"int4_32", {}, 32, 19, split_integers<4>},
    {"int4_64", {}, 64, 35, split_integers<4>},
    {"int4_128", {}, 128, 67, split_integers<4>},
    {"int8_32", {}, 32, 35, split_integers<8>},
    {"int8_128", {}, 128, 131, split_integers<8>},
    {"fp8_32", {}, 32, 36, split_fp8},
    {"fp8_128", {}, 128, 132, split_fp8},
});

Tensor interleave(Tensor quads, int bits) {
  if (!quads || bits == kByteBits) return quads;
  const Dim rows = quads.shape()[0];
  const Tensor blocks = reshape(quads, {rows, quads.shape().drop_front(1).elements() / 8, 8});
  Tensor words = slice(blocks, 2, 0, bits);
  for (int first = bits; first < 8; first += bits) words = words | (slice(blocks, 2, first, bits) << first);
  return words;
}

Tensor unpack_blocks(Tensor blocks, const Attributes& attributes, const PlaneLayout& layout) {
  const QuantizedFormat& format = *find_quantized_format(attributes.as<DequantizeAttrs>().format);
  return transpose(unpack(format.split(blocks), layout), {1, 0});
}

}  // namespace

std::span<const QuantizedFormat> quantized_formats() { return kFormats; }

std::string gguf_format_names() {
  std::vector<std::string_view> names;
  for (const QuantizedFormat& format : kFormats) {
    if (format.gguf_type) names.push_back(format.name);
  }
  return join(names);
}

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

int64_t panel_depth(DType dtype) { return dtype == DType::BF16 ? 2 : 1; }

Tensor in_panels(Tensor matrix) {
  const Panels panels{kPanelWidth, panel_depth(matrix.dtype())};
  const Panels* given = std::get_if<Panels>(&matrix.node().layout);
  const bool is_done = matrix.is(OpKind::Unpack) || (given && (*given == panels || *given == Panels{kPanelWidth}));
  return is_done ? matrix : pack(matrix, panels);
}

float fp8_value(uint8_t bits) {
  const int exponent = bits >> 3 & 15, digits = (bits & 7) + (exponent > 0 ? 8 : 0);
  const float size = (bits & 127) == 127 ? NAN : std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - 10);
  return bits > 127 ? -size : size;
}

bool has_integer_codes(const Node& weights) {
  return weights.op == OpKind::Unpack && !weights.attrs<UnpackAttrs>().is_fp8;
}

Tensor unpack(const Fields& fields, const PlaneLayout& layout) {
  const auto per_row = [](Tensor field) { return field.shape().drop_front(1).elements(); };
  const Dim weights_per_row = per_row(fields.codebook ? fields.signs : fields.low) * 4;
  const auto plane = [&](Tensor field, DType dtype, double absent) {
    if (!field) return constant(*fields.low.graph, dtype, Scalar::of(dtype, absent));
    const Panels panels = layout.panels(field.dtype(), (weights_per_row / max(per_row(field), 1)).offset());
    return pack(transpose(reshape(field, {field.shape()[0], per_row(field)}), {1, 0}), panels);
  };
  UnpackAttrs attrs = fields.attrs;
  Tensor low = fields.low, high = fields.high;
  if (layout.keeps_bytes && fields.bytes) {
    low = fields.bytes;
    high = {};
    attrs.low_bits = kByteBits;
  } else if (!fields.codebook) {
    low = interleave(low, static_cast<int>(attrs.low_bits));
    high = interleave(high, fields.high_bits);
  }
  std::vector<Tensor> planes = {plane(low, DType::I32, 0),          plane(high, DType::I32, 0),
                                plane(fields.scale, DType::F16, 1), plane(fields.sub_scale, DType::I8, 1),
                                plane(fields.min, DType::F16, 0),   plane(fields.sub_min, DType::I8, 1)};
  if (fields.codebook)
    planes.insert(planes.end(), {plane(interleave(fields.signs, 1), DType::I32, 0), fields.codebook});
  return make(OpKind::Unpack, planes, attrs);
}

Tensor as_unpack(Tensor dequantized, const PlaneLayout& layout) {
  return unpack_blocks(dequantized.input(0), dequantized.attributes(), layout);
}

Tensor decompose_dequantize(std::span<const Tensor> inputs, const Attributes& attributes) {
  return unpack_blocks(inputs[0], attributes, {});
}

}  // namespace rlxc
