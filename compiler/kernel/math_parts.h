#pragma once

// What the math library's functions in f32 and in f64 share.

#include <cmath>
#include <tuple>

#include "compiler/kernel/builder.h"

namespace rlxc::math {

inline Value number(Value like, double value) { return like.builder->constant(like.type.dtype, value); }
inline Value magnitude(Value x) { return unary(Opcode::Abs, x); }

// For an x whose sign bit is clear.
inline Value with_sign_of(Value x, Value sign) {
  const bool is_wide = x.type.dtype == DType::F64;
  const DType word = is_wide ? DType::U64 : DType::U32;
  return bitcast(bitcast(x, word) | (bitcast(sign, word) & (uint64_t{1} << (is_wide ? 63 : 31))), x.type.dtype);
}

// The coefficients run from the constant term up.
inline Value polynomial(Value x, std::initializer_list<double> coefficients) {
  Value sum;
  for (auto c = std::rbegin(coefficients); c != std::rend(coefficients); ++c) {
    sum = sum ? fma(sum, x, *c) : number(x, *c);
  }
  return sum;
}

// From the logarithm of a positive, finite x.
inline Value with_limits_of_log(Value x, Value result) {
  return select((x > 0) & (x < HUGE_VAL), result, select(equal(x, 0), -HUGE_VAL, select(x < 0, NAN, x)));
}

// From the power of |x|.
inline Value with_limits_of_pow(Value x, Value y, Value power) {
  const Value size = select(equal(y, 0) | equal(magnitude(x), 1), 1.0, power);
  const Value is_whole = equal(unary(Opcode::Floor, y), y),
              is_odd = is_whole & ~equal(unary(Opcode::Floor, y * 0.5), y * 0.5);
  return select((x < 0) & (x > -HUGE_VAL) & ~is_whole, NAN, select(is_odd, with_sign_of(size, x), size));
}

template <class... Arguments>
Program function(DType dtype, Value (*body)(Arguments...)) {
  Builder k;
  const std::tuple arguments{Arguments(k.input("argument", dtype, 1).load(0))...};
  k.output("result", dtype, 1).store(0, std::apply(body, arguments));
  return k.finish();
}

namespace f64 {
Library library();
}

}  // namespace rlxc::math
