#include "compiler/kernel/soft_double.h"

namespace rlxc {

Value multiply_high(Value a, Value b) {
  const auto low = [](Value x) { return x & UINT32_MAX; };
  const Value first = (a >> 32) * low(b) + (low(a) * low(b) >> 32), second = low(a) * (b >> 32) + low(first);
  return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32);
}

namespace soft_double {
namespace {

constexpr int kFractionBits = 52, kSpareBits = 63 - kFractionBits;
constexpr int kUnitExponent = 1023 + kFractionBits;  // That of the doubles whose last bit is worth 1.
constexpr uint64_t kLeadingOne = uint64_t{1} << kFractionBits;

Value significand(Value x) { return (x & (kLeadingOne - 1)) | kLeadingOne; }

// An f32's exponent tells, unless the conversion rounded up to the next power of two.
Value highest_bit(Value x) {
  const Value bit = cast(bitcast(cast(x | 1, DType::F32), DType::U32) >> 23, DType::U64) - 127;
  return bit - cast(equal((x | 1) >> bit, 0), DType::U64);
}

// Rounding needs to know only whether any bits were lost below those of `x`.
Value with_sticky_bit(Value x, Value is_exact) { return x | cast(~is_exact, DType::U64); }

// The double nearest to x * 2^exponent. Ties go to even, and a carry out of the fraction raises the exponent.
Value nearest(Value x, const Operand& exponent) {
  const Value top = highest_bit(x), aligned = x << (63 - top);
  const Value kept = aligned >> kSpareBits, dropped = aligned & ((1 << kSpareBits) - 1);
  const Value rounds_up = dropped + (kept & 1) > 1 << (kSpareBits - 1);
  return select(equal(x, 0), 0, ((top + exponent + 1022) << kFractionBits) + kept + cast(rounds_up, DType::U64));
}

}  // namespace

Value of_integer(Value x) { return nearest(x, 0); }

Value distance(Value high, Value low) {
  constexpr int kShift = 38;  // It leaves room for a carry above, and for rounding below.
  const auto exponent = [](Value size) { return larger(size >> 23, 1); };
  const auto digits = [&](Value size) { return cast(size - ((exponent(size) - 1) << 23), DType::U64) << kShift; };
  const Value a = high & INT32_MAX, b = low & INT32_MAX, big = larger(a, b), small = smaller(a, b);
  const Value apart = cast(smaller(exponent(big) - exponent(small), 63), DType::U64), shifted = digits(small) >> apart;
  const Value term = with_sticky_bit(shifted, equal(shifted << apart, digits(small)));
  const Value sum = select((high ^ low) <= INT32_MAX, digits(big) - term, digits(big) + term);
  return nearest(sum, cast(exponent(big), DType::U64) - (127 + 23 + kShift));
}

Value multiply(Value a, Value b) {
  const Value x = significand(a) << kSpareBits, y = significand(b) << (kSpareBits - 1);
  const Value exponent = (a >> kFractionBits) + (b >> kFractionBits) - (2 * kUnitExponent + 2 * kSpareBits - 1 - 64);
  return select(equal(smaller(a, b), 0), 0, nearest(with_sticky_bit(multiply_high(x, y), equal(x * y, 0)), exponent));
}

Value to_integer(Value x) { return significand(x) >> smaller(kUnitExponent - (x >> kFractionBits), 63); }

}  // namespace soft_double
}  // namespace rlxc
