#include "compiler/graph/quantized.h"

#include <array>
#include <cmath>

#include "compiler/graph/build.h"

namespace rlxc {
namespace {

Tensor bytes_at(Tensor blocks, int64_t offset, int64_t count) {
  return cast(slice(blocks, 1, offset, count), DType::I32);
}

Tensor bit_field(Tensor word, int first, int count) {
  return (word / like(word, 1 << first)) & like(word, (1 << count) - 1);
}

Tensor is_zero(Tensor x) { return equal(x, like(x, 0)); }

// A little-endian f16. Graphs have no bitcast, so it is put together from its fields, by steps that cannot round.
Tensor half_at(Tensor blocks, int64_t offset) {
  const Tensor word = bytes_at(blocks, offset, 1) + bytes_at(blocks, offset + 1, 1) * 256;
  const Tensor fraction = bit_field(word, 0, 10), exponent = bit_field(word, 10, 5);
  // A denormal has no leading 1, and the scale of exponent 1.
  Tensor value = cast(select(is_zero(exponent), fraction * 2, fraction + 1024), DType::F32) * 0x1p-25;
  for (int bit = 0; bit < 5; ++bit) {
    value = select(is_zero(bit_field(exponent, bit, 1)), value, value * std::ldexp(1.0, 1 << bit));
  }
  const Tensor not_finite = select(is_zero(fraction), like(value, HUGE_VAL), like(value, NAN));
  value = select(equal(exponent, like(word, 31)), not_finite, value);
  return select(is_zero(bit_field(word, 15, 1)), value, -value);
}

// A scale, then 32 signed bytes.
Tensor decode_q8_0(Tensor blocks) {
  const Tensor codes = bytes_at(blocks, 2, 32);
  return half_at(blocks, 0) * cast(codes - bit_field(codes, 7, 1) * 256, DType::F32);
}

// A scale, then 16 bytes whose low nibbles come before all the high ones.
Tensor decode_q4_0(Tensor blocks) {
  const Tensor pairs = bytes_at(blocks, 2, 16);
  return half_at(blocks, 0) * cast(concat({bit_field(pairs, 0, 4), bit_field(pairs, 4, 4)}, 1) + -8, DType::F32);
}

constexpr auto kFormats = std::to_array<QuantizedFormat>({
    {"q4_0", 32, 18, decode_q4_0},
    {"q8_0", 32, 34, decode_q8_0},
});

}  // namespace

std::span<const QuantizedFormat> quantized_formats() { return kFormats; }

Tensor dequantize(const QuantizedFormat& format, Tensor bytes, const Shape& shape) {
  if (shape.rank() == 0 || shape[-1] % format.block_elements != 0) {
    throw Error("the rows of {} are not whole {} blocks of {} values", shape, format.name, format.block_elements)
        .fix("pad the rows, or store this tensor in another format");
  }
  const Shape blocks = {shape.elements() / format.block_elements, format.block_bytes};
  if (bytes.dtype() != DType::U8 || bytes.shape().elements() != blocks.elements()) {
    throw Error("{} values in {} take {} bytes of u8, but it has {}", shape, format.name, blocks.elements(),
                bytes.node().type)
        .fix("check the tensor's format and shape");
  }
  return reshape(format.decode(reshape(bytes, blocks)), shape);
}

}  // namespace rlxc
