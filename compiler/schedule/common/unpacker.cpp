#include "compiler/schedule/common/unpacker.h"

#include <numeric>

namespace rlxc {

int64_t Unpacker::span(Field field) const {
  return (node_.type.shape[0] / (shape(field).rank() == 0 ? 1 : shape(field)[0])).offset();
}

int64_t Unpacker::codes_per_scale() const {
  int64_t codes = kBlockSize;
  for (const Field field : {Field::Scale, Field::SubScale, Field::Min, Field::SubMin})
    codes = std::gcd(codes, span(field));
  return codes;
}

Value Unpacker::real(Field field, const Index& index) const {
  const Index at = shape(field).rank() == 0 ? Index() : index.with(0, index[0] / span(field));
  return cast(w_.element(input(field), at), DType::F32);
}

Value Unpacker::quad(Field plane, const Index& index) const {
  const int width = bits(plane);
  const Dim block = index[0] / kBlockSize, number = index[0] % kBlockSize / 4;
  const Value word = w_.element(input(plane), index.with(0, block * width + number % width));
  if (width == kByteBits) return word;
  return shift_down(word, number / width * width) & ((1 << width) - 1) * 0x01010101;
}

Value Unpacker::quad(const Index& index) const {
  const Value low = quad(Field::Low, index);
  return bits(Field::High) == 0 ? low : low | quad(Field::High, index) << kLowBits;
}

Value Unpacker::nibbles(int first, const Index& index) const {
  if (bits(Field::Low) == kByteBits) return quad(index) >> first & 0x0f0f0f0f;
  return quad(first == 0 ? Field::Low : Field::High, index);
}

Value Unpacker::weight(const Index& index) const {
  const Value code = shift_down(quad(index), index[0] % 4 * 8) & 255;
  return fma(scale(index), cast(code - node_.attrs<UnpackAttrs>().zero_point, DType::F32), minimum(index));
}

}  // namespace rlxc
