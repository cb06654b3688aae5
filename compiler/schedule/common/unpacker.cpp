#include "compiler/schedule/common/unpacker.h"

#include <numeric>

namespace rlxc {
namespace {

constexpr int64_t kEachByte = 0x01010101;

}  // namespace

int64_t Unpacker::span(Field field) const {
  return (node_.type.shape[0] / (shape(field).rank() == 0 ? 1 : shape(field)[0])).offset();
}

int64_t Unpacker::codes_per_scale() const {
  int64_t codes = kBlockSize;
  for (const Field field : {Field::Scale, Field::SubScale, Field::Min, Field::SubMin})
    codes = std::gcd(codes, span(field));
  return codes;
}

bool Unpacker::is_always(Field field, double value) const {
  const Node& node = w_.graph()[input(field)];
  return node.op == OpKind::Constant && node.attrs<ConstantAttrs>().value.as_real(node.type.dtype) == value;
}

Value Unpacker::product(Field field, Field factor, const Index& index) const {
  return is_always(factor, 1) ? real(field, index) : real(field, index) * real(factor, index);
}

Value Unpacker::read(Field field, const Index& index) const {
  return read_ && index.rank() > 0 ? read_(field, index) : w_.element(input(field), index);
}

Value Unpacker::real(Field field, const Index& index) const {
  const Index at = shape(field).rank() == 0 ? Index() : index.with(0, index[0] / span(field));
  return cast(read(field, at), DType::F32);
}

Value Unpacker::word(Field plane, const Index& index) const {
  const int width = bits(plane);
  return read(plane, index.with(0, index[0] / kBlockSize * width + index[0] % kBlockSize / 4 % width));
}

Value Unpacker::quad(Field plane, const Index& index) const {
  const int width = bits(plane);
  const Value whole = word(plane, index);
  if (width == kByteBits) return whole;
  return shift_down(whole, index[0] % kBlockSize / 4 / width * width) & ((1 << width) - 1) * kEachByte;
}

Value Unpacker::quad(const Index& index) const {
  const Value low = quad(Field::Low, index);
  const int width = bits(Field::High);
  if (width == 0) return low;
  const Dim position = index[0] % kBlockSize / 4 / width * width;
  if (!position.is_constant()) return low | quad(Field::High, index) << kLowBits;
  // One shift takes the high bits straight to their place.
  const Value whole = word(Field::High, index);
  const int64_t up = kLowBits - position.offset();
  return low | ((up > 0 ? whole << up : whole >> -up) & (((1 << width) - 1) * kEachByte << kLowBits));
}

Value Unpacker::nibbles(int first, const Index& index) const {
  if (bits(Field::Low) == kByteBits) return quad(index) >> first & 0x0f0f0f0f;
  return quad(first == 0 ? Field::Low : Field::High, index);
}

Value Unpacker::weight(const Index& index) const {
  const Value code = shift_down(quad(index), index[0] % 4 * 8) & 255;
  return fma(scale(index), cast(code - zero_point(), DType::F32), minimum(index));
}

}  // namespace rlxc
