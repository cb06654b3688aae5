#include "compiler/frontend/onnx/narrow_types.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/ops/expressions.h"

namespace rlxc::onnx {
namespace {

constexpr int kF32Mantissa = 23, kF32Bias = 127, kF32Exponent = 0x7f800000;
constexpr int kNegativeZero = 0x80;  // Some types spend it on NaN.

constexpr auto kNarrowTypes = std::to_array<NarrowType>({
    {17, 8, DType::F32, -448, 448, 3, 7, 0x7f},                // FLOAT8E4M3FN
    {18, 8, DType::F32, -240, 240, 3, 8, kNegativeZero},       // FLOAT8E4M3FNUZ
    {19, 8, DType::F32, -57344, 57344, 2, 15, 0x7e, 0x7c},     // FLOAT8E5M2
    {20, 8, DType::F32, -57344, 57344, 2, 16, kNegativeZero},  // FLOAT8E5M2FNUZ
    {21, 4, DType::U8, 0, 15},
    {22, 4, DType::I8, -8, 7},
    {23, 4, DType::F32, -6, 6, 1, 1},                      // FLOAT4E2M1
    {24, 8, DType::F32, 0x1p-127, 0x1p127, 0, 127, 0xff},  // FLOAT8E8M0
    {25, 2, DType::U8, 0, 3},
    {26, 2, DType::I8, -2, 1},
});

double value_of_bits(const NarrowType& type, int bits) {
  if (bits == type.nan) return NAN;
  if (type.mantissa_bits == 0) return std::ldexp(1, bits - type.bias);
  const int sign = 1 << (type.bits - 1), one = 1 << type.mantissa_bits, rest = bits % sign, exponent = rest / one;
  double size =
      std::ldexp(rest % one + (exponent > 0 ? one : 0), std::max(exponent, 1) - type.bias - type.mantissa_bits);
  if (size > type.highest) size = rest == type.infinity ? HUGE_VAL : NAN;
  return bits < sign ? size : -size;
}

Tensor has_sign_bit(Tensor x) { return bitcast(x, DType::I32) < 0; }

Tensor to_power_of_two(const NarrowType& type, Tensor x, bool saturates, std::string_view rounding) {
  const int unit = 1 << kF32Mantissa, half = unit / 2;
  const int carry = rounding == "up" ? unit - 1 : rounding == "nearest" ? half : 0;
  const Tensor bits = bitcast(magnitude(x), DType::I32);
  const Tensor exponent = or_zero(bits > half, (bits + carry) >> kF32Mantissa), nan = like(bits, type.nan);
  const Tensor inside = saturates ? clamp(exponent, 0, type.nan - 1) : select(bits < half, nan, exponent);
  return decode(type, cast(select(is_nan(x), nan, inside), DType::U8));
}

}  // namespace

const NarrowType* find_narrow_type(int64_t code) {
  const auto* found = std::ranges::find(kNarrowTypes, code, &NarrowType::code);
  return found == kNarrowTypes.end() ? nullptr : found;
}

Tensor decode(const NarrowType& type, Tensor bytes) {
  if (!is_float(type.carrier)) return narrow(type, bytes, false);
  const Array table = Array::zeros(DType::F32, {1 << type.bits});
  for (int bits = 0; bits < table.size(); ++bits) table.set(bits, {.real = value_of_bits(type, bits)});
  return gather(bytes.graph->weight(fmt::format("onnx.type{}", type.code), {.array = table, .is_table = true}), bytes,
                0);
}

Tensor encode(const NarrowType& type, Tensor values) {
  if (!is_float(type.carrier)) return values;
  const Tensor size = magnitude(values);
  Tensor bits = (bitcast(size, DType::I32) >> (kF32Mantissa - type.mantissa_bits)) -
                ((kF32Bias - type.bias) << type.mantissa_bits);
  if (type.mantissa_bits > 0) {
    const Tensor subnormal = cast(size * std::ldexp(1, type.bias - 1 + type.mantissa_bits), DType::I32);
    bits = select(size < std::ldexp(1, 1 - type.bias), subnormal, bits);
    if (type.infinity >= 0) bits = minimum(bits, like(bits, type.infinity));
    bits = bits | or_zero(has_sign_bit(values), like(bits, 1 << (type.bits - 1)));
  }
  return cast(select(is_nan(values), like(bits, type.nan), bits), DType::U8);
}

Tensor split_bytes(Tensor bytes, int bits) {
  const Tensor shifts = cast(iota(*bytes.graph, {8 / bits}, 0), DType::U8) * bits;
  const Tensor fields = (insert_axis(bytes, bytes.rank()) >> shifts) & ((1 << bits) - 1);
  return reshape(fields, bytes.shape().with(-1, bytes.shape()[-1] * (8 / bits)));
}

Tensor narrow(const NarrowType& type, Tensor x, bool saturates, std::string_view rounding) {
  if (!is_float(type.carrier)) {
    return cast(((cast(x, DType::I32) - type.lowest) & ((1 << type.bits) - 1)) + type.lowest, type.carrier);
  }
  x = cast(x, DType::F32);
  if (type.mantissa_bits == 0) return to_power_of_two(type, x, saturates, rounding);
  const Tensor size = minimum(magnitude(x), like(x, 2 * type.highest));
  const Tensor power = bitcast(bitcast(size, DType::I32) & kF32Exponent, DType::F32);
  const Tensor step = maximum(power, like(x, std::ldexp(1, 1 - type.bias))) * std::ldexp(1, -type.mantissa_bits);
  const Tensor nearest = rounded(size / step) * step;
  const double beyond = saturates || type.nan < 0 ? type.highest : type.infinity >= 0 ? HUGE_VAL : NAN;
  const Tensor y = select(nearest > type.highest, like(x, beyond), nearest);
  const Tensor with_sign = select(type.nan == kNegativeZero ? (x < 0) & (y > 0) : has_sign_bit(x), -y, y);
  return type.nan < 0 ? or_zero(~is_nan(x), with_sign) : with_sign;
}

}  // namespace rlxc::onnx
