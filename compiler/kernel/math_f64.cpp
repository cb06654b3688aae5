// The math library's functions in f64. They aim at the last digit or two, and at being short, more than at speed.

#include <cmath>
#include <numbers>

#include "compiler/kernel/math_parts.h"

namespace rlxc::math::f64 {
namespace {

using enum DType;
using std::numbers::ln2;
using std::numbers::pi;

Value power_of_two(Value exponent) { return bitcast((exponent + 1023) << 52, F64); }
Value exponent_bits(Value x) { return larger((bitcast(x, I64) >> 52) & 0x7ff, 1); }
Value digits(Value x) { return cast((bitcast(x, I64) & INT64_MAX) - ((exponent_bits(x) - 1) << 52), U64); }

// The sum of coefficient(i) * x^i.
Value series(Value x, int terms, const auto& coefficient) {
  Value sum = number(x, coefficient(terms - 1));
  for (int i = terms - 1; i-- > 0;) sum = fma(sum, x, coefficient(i));
  return sum;
}

constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

// A number of about 100 bits, as a sum. Its arithmetic needs no true fma, which GPUs may lack.
struct Long {
  Value high, low;
};

Long exact_sum(Value a, Value b) {
  const Value sum = a + b, b_part = sum - a, a_rest = a - (sum - b_part);
  return {sum, a_rest + (b - b_part)};
}

Long operator+(Long a, Long b) {
  const Long sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + a.low + b.low);
}

Long operator*(Long a, Long b) {
  const auto upper_half = [](Value x) { return bitcast(bitcast(x, I64) & -(int64_t{1} << 27), F64); };
  const Value a1 = upper_half(a.high), a2 = a.high - a1, b1 = upper_half(b.high), b2 = b.high - b1;
  const Value product = a.high * b.high, error = a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2;
  return {product, error + a.high * b.low + a.low * b.high};
}

Long as_long(Value x) { return {x, number(x, 0)}; }
Long long_number(Value like, double high, double low = 0) { return {number(like, high), number(like, low)}; }

// x = first + second * ln 2, with the first at most ln 2 / 2 in size. Beyond 750, exp is 0 or infinite anyway.
std::pair<Long, Value> split_exp(Value x) {
  constexpr double kRounder = 0x1.8p52, kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
  x = smaller(larger(x, -750.0), 750.0);
  const Value shifted = fma(x, 1 / ln2, kRounder), n = shifted - kRounder;
  return {{fma(n, -kLn2High, x), n * -kLn2Low}, bitcast(shifted, I64) - 0x4338000000000000};
}

// (exp(r) - the first `terms` of its series) / r^terms
Value exp_tail(Value r, int terms) {
  return series(r, 15 - terms, [&](int i) { return 1 / factorial(i + terms); });
}

// Two steps reach denormals and infinity.
Value scaled(Value fraction, Value exponent) {
  const Value half = exponent >> 1;
  return fraction * power_of_two(half) * power_of_two(exponent - half);
}

Value exp(Value x) {
  const auto [r, exponent] = split_exp(x);
  return scaled(exp_tail(r.high + r.low, 0), exponent);
}

// x = first * 2^second, with the first in [sqrt(1/2), sqrt(2)).
std::pair<Value, Value> split_log(Value x) {
  const Value tiny = x < 0x1p-1022;
  const Value bits = bitcast(select(tiny, x * 0x1p52, x), I64), shift = (bits - 0x3fe6a09e667f3bcd) >> 52;
  return {bitcast(bits - (shift << 52), F64), cast(cast(shift, I32), F64) - select(tiny, number(x, 52), 0.0)};
}

// Of a positive number. log m = 2 atanh s.
Long long_log(Value x) {
  const auto [m, n] = split_log(x);
  const Long divisor = exact_sum(m, number(x, 1));
  const Value rough = (m - 1) / divisor.high;
  const Long back = as_long(rough) * divisor, s = {rough, (m - 1 - back.high - back.low) / divisor.high}, z = s * s;
  const Value tail = z.high * series(z.high, 12, [](int i) { return 2.0 / (2 * i + 5); });
  const Long third = long_number(x, 2.0 / 3, 3.700743415417188e-17) + as_long(tail);
  const Long whole = as_long(n) * long_number(x, ln2, 2.3190468138462996e-17);
  return whole + s * (z * third + as_long(number(x, 2)));
}

Value log(Value x) { return with_limits_of_log(x, long_log(x).high); }

// Its error before the last rounding is so small that a power which f64 can hold is exact.
Value pow(Value x, Value y) {
  const Value base = magnitude(x), exponent = smaller(larger(y, -0x1p64), 0x1p64);
  const Long product = long_log(base) * as_long(exponent), one = long_number(x, 1);
  const auto [rough, scale] = split_exp(product.high);
  const Long r = exact_sum(rough.high, rough.low + product.low);
  const Value tail = r.high * exp_tail(r.high, 3);
  const Long fraction = one + r * (one + r * exact_sum(number(x, 0.5), tail));
  const Value total = select((base > 0) & (base < HUGE_VAL), product.high, y * select(equal(x, 0), -HUGE_VAL, base));
  const Value beyond = select(total < 0, 0.0, total * HUGE_VAL);
  return with_limits_of_pow(x, y, select(magnitude(total) < 750, scaled(fraction.high, scale), beyond));
}

Value tanh(Value x) {
  const auto [rest, exponent] = split_exp(larger(magnitude(x) * -2, -80.0));
  const Value r = rest.high + rest.low, scale = power_of_two(exponent);
  const Value tail = r * exp_tail(r, 1), below_one = fma(tail, scale, scale - 1);  // exp(-2 |x|) - 1
  return with_sign_of(magnitude(below_one / (below_one + 2)), x);
}

Value erf(Value x) {
  const Value small =
      x * series(-x * x, 19, [](int i) { return 2 * std::numbers::inv_sqrtpi / factorial(i) / (2 * i + 1); });
  // A fit of erfc(x) exp(x^2) on [1, 6].
  const Value size = smaller(magnitude(x), 6.0);
  const Value fit =
      polynomial((size - 2.5) / (size + 2.5),
                 {0.2108063640611436, -0.37173673394897294, 0.2517131932174488, -0.12503305237891782,
                  0.03992253907546523, -0.003993701160123029, -0.0026423659518134547, 0.0008759152875774328,
                  0.0002283799633257643, -0.00012887483134837842, -3.4175718896856294e-05, 1.8596747731144528e-05,
                  7.499735050763299e-06, -2.2328516517555215e-06, -1.587633893127344e-06});
  return select(magnitude(x) < 1, small, with_sign_of(1 - exp(-size * size) * fit, x));
}

Value upper_product(Value a, Value b) {
  const Value a1 = a >> 32, a0 = a & 0xffffffff, b1 = b >> 32, b0 = b & 0xffffffff;
  const Value middle = a1 * b0 + ((a0 * b0) >> 32), other = a0 * b1 + (middle & 0xffffffff);
  return a1 * b1 + (middle >> 32) + (other >> 32);
}

// |x| / (pi / 2) modulo 4, in two words with 126 bits after the point: x's digits times those of 2 / pi that matter.
std::pair<Value, Value> count_quarter_turns(Value x) {
  constexpr uint64_t kTwoOverPi[] = {0,
                                     0xa2f9836e4e441529,
                                     0xfc2757d1f534ddc0,
                                     0xdb6295993c439041,
                                     0xfe5163abdebbc561,
                                     0xb7246e3a424dd2e0,
                                     0x06492eea09d1921c,
                                     0xfe1deb1cb129a73e,
                                     0xe88235f52ebb4484,
                                     0xe99c7026b45f7e41,
                                     0x3991d639835339f4,
                                     0x9c845f8bbdf9283b,
                                     0x1ff897ffde05980f,
                                     0xef2f118b5a0a6d1f,
                                     0x6d367ecf27cb09b7,
                                     0x4f463f669e5fea2d,
                                     0x7527bac7ebe5f17b,
                                     0x3d0739f78a5292ea,
                                     0x6bfb5fb11f8d5d08,
                                     0x56033046fc7b6bab};
  const Value shift = cast(exponent_bits(x) - 1013, U64);
  std::vector<Value> words;
  for (int skip = 0; skip < 4; ++skip) {
    Value& word = words.emplace_back(x.builder->constant(U64, kTwoOverPi[skip]));
    for (int i = 1; i <= 16; ++i) word = select(shift < 64 * i, word, kTwoOverPi[skip + i]);
  }
  const Value left = shift & 63, right = 63 - left, factor = digits(x);
  for (int i = 0; i < 3; ++i) words[i] = (words[i] << left) | (words[i + 1] >> 1 >> right);
  const Value middle = factor * words[1], bottom = middle + upper_product(factor, words[2]);
  return {factor * words[0] + upper_product(factor, words[1]) + cast(bottom < middle, U64), bottom};
}

// sin(|x| + quarter_turns * pi / 2).
Value sine(Value x, int quarter_turns) {
  const auto [top, bottom] = count_quarter_turns(x);
  const Value high = cast((top << 2) | (bottom >> 62), I64), low = cast(bottom << 2 >> 2, I64);
  const Value upper = cast(high >> 32, F64) * 0x1p-32, middle = cast(high & 0xffffffff, F64) * 0x1p-64;
  const Value turns = upper + middle + cast(low, F64) * 0x1p-126, is_small = magnitude(x) < pi / 4;
  const Value r = select(is_small, magnitude(x), turns * (pi / 2)), z = -r * r;  // |r| <= pi / 4
  const Value quadrant = select(is_small, 0, cast((top + (int64_t{1} << 61)) >> 62, I32)) + quarter_turns;
  const Value odd = r * series(z, 9, [](int i) { return 1 / factorial(2 * i + 1); });
  const Value value = select(equal(quadrant & 1, 0), odd, series(z, 10, [](int i) { return 1 / factorial(2 * i); }));
  return select(magnitude(x) < HUGE_VAL, select(equal(quadrant & 2, 0), value, -value), NAN);
}

Value sin(Value x) { return sine(x, 0) * with_sign_of(number(x, 1), x); }

// x's digits times a power of two, modulo y's digits. That power is found by squaring.
Value rem(Value x, Value y) {
  const Value modulus = digits(y), distance = cast(larger(exponent_bits(x) - exponent_bits(y), 0), U64);
  // a * b, less a multiple of the modulus that floats find to within 8. So the wrapped difference is the true one.
  const auto times = [&](Value a, Value b) {
    const Value quotient = cast(cast(a, F64) * cast(b, F64) / cast(modulus, F64), U64);
    return a * b - (quotient - 8) * modulus;
  };
  Builder& k = *x.builder;
  const Var power = k.var(1 % modulus);
  k.loop(0, 11, [&](Value step) {
    const Value bit = (distance >> cast(10 - step, U64)) & 1;
    power.set((times(power.get(), power.get()) << bit) % modulus);
  });
  const Value size =
      cast(times(digits(x), power.get()) % modulus, F64) * 0x1p-52 * power_of_two(exponent_bits(y) - 1023);
  const Value is_defined = (magnitude(x) < HUGE_VAL) & (modulus > 0) & equal(y, y);
  const Value is_smaller = (bitcast(x, I64) & INT64_MAX) < (bitcast(y, I64) & INT64_MAX);
  return select(is_defined, select(is_smaller, x, with_sign_of(size, x)), NAN);
}

}  // namespace

Library library() {
  return {
      {"exp_f64", function(F64, exp)},
      {"log_f64", function(F64, log)},
      {"tanh_f64", function(F64, tanh)},
      {"erf_f64", function(F64, erf)},
      {"sin_f64", function(F64, sin)},
      {"cos_f64", function(F64, +[](Value x) { return sine(x, 1); })},
      {"pow_f64", function(F64, pow)},
      {"rem_f64", function(F64, rem)},
  };
}

}  // namespace rlxc::math::f64
