// A quotient that is one unit short, as 6 / 3 = 1.9999999, becomes a wrong integer or a wrong size. So the device's
// result is only taken as an estimate of the significand. Integers give the exact remainder, which is small though its
// terms wrap, and that corrects the estimate. Unlike Newton's step, this needs no fused multiply-add, which is not
// promised. Zeros, subnormals, infinities and NaN are left to the device.

#include <bit>

#include "compiler/kernel/stages.h"
#include "compiler/kernel/transform.h"

namespace rlxc {
namespace {

constexpr int kFractionBits = 23, kLeadingOne = 1 << kFractionBits, kExponentBias = 127;

struct FloatParts {
  explicit FloatParts(Value x)
      : bits(bitcast(x, DType::I32)),
        exponent(bits >> kFractionBits & 0xff),
        significand((bits & (kLeadingOne - 1)) | kLeadingOne) {}

  Value bits, exponent, significand;
};

Value is_normal_exponent(Value exponent) { return (exponent > 0) & (exponent < 0xff); }

// Of a number that lies in [1, 2], or nearly.
Value rough_significand(Value x) { return bitcast(x, DType::I32) - ((kExponentBias - 1) << kFractionBits); }

// The integer nearest to a small x, or the one below, whatever the last bits of x are.
Value nearest_or_below(Value x) {
  constexpr float kShift = 0x1.8p23;  // Adding it leaves an integer in the low bits.
  return bitcast((x - 0.25) + kShift, DType::I32) - std::bit_cast<int32_t>(kShift);
}

Value float_bits(Value exponent, Value significand) { return ((exponent - 1) << kFractionBits) + significand; }

// No quotient or root lies halfway between two normal numbers.
Value rounded_quotient(Value a, Value b) {
  const FloatParts x(a), y(b);
  const Value shift = cast(x.significand < y.significand, DType::I32), dividend = x.significand << shift;
  const Value inverse = 1 / cast(y.significand, DType::F32);
  const auto remainder = [&](Value q) { return (dividend << kFractionBits) - q * y.significand; };
  Value q = rough_significand(cast(dividend, DType::F32) * inverse);
  q = q + nearest_or_below(cast(remainder(q), DType::F32) * inverse);
  q = q + cast(remainder(q) * 2 > y.significand, DType::I32);
  const Value exponent = x.exponent - y.exponent + kExponentBias - shift;
  const Value exact = bitcast(float_bits(exponent, q) | ((x.bits ^ y.bits) & INT32_MIN), DType::F32);
  return select(is_normal_exponent(x.exponent) & is_normal_exponent(y.exponent) & is_normal_exponent(exponent), exact,
                a / b);
}

Value rounded_root(Value a) {
  const FloatParts x(a);
  const Value square = x.significand << (~x.exponent & 1);  // With an even power of two.
  const Value root = unary(Opcode::Sqrt, cast(square, DType::F32) * 0x1p-23);
  const auto remainder = [&](Value q) { return (square << kFractionBits) - q * q; };
  Value q = rough_significand(root);
  q = q + nearest_or_below(cast(remainder(q), DType::F32) * 0x1p-24 / root);
  q = q + cast(remainder(q) > q, DType::I32);
  const Value exact = bitcast(float_bits((x.exponent + kExponentBias) >> 1, q), DType::F32);
  return select((x.bits > 0) & is_normal_exponent(x.exponent), exact, unary(Opcode::Sqrt, a));
}

class RoundDivisions : public Transform {
 public:
  using Transform::Transform;

 private:
  Value visit(const Body& body, const Op& op) override {
    if (op.type.dtype != DType::F32) return keep(body, op);
    if (op.code == Opcode::Sqrt) return rounded_root(operand(op, 0));
    return op.code == Opcode::Div ? rounded_quotient(operand(op, 0), operand(op, 1)) : keep(body, op);
  }
};

}  // namespace

Kernel round_divisions(const Kernel& kernel) {
  const bool divides = contains(kernel.body, Opcode::Div) || contains(kernel.body, Opcode::Sqrt);
  return divides ? run_pass<RoundDivisions>(kernel) : kernel;
}

}  // namespace rlxc
