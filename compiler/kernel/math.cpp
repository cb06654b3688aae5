// The polynomials are Taylor series, or minimax fits on the intervals stated, with coefficients from the constant term
// up.

#include "compiler/kernel/math.h"

#include <cmath>
#include <numbers>

#include "compiler/kernel/math_parts.h"

namespace rlxc::math::f32 {
namespace {

using enum DType;
using std::numbers::ln2;
using std::numbers::pi;

constexpr double kLn2High = 0.693359375;  // So few bits that its product with an exponent is exact.
constexpr double kRounder = 0x1.8p23;     // Adding it rounds to an integer, and leaves that in the low bits.

Value power_of_two(Value exponent) { return bitcast((exponent + 127) << 23, F32); }

// exp(x) = first * 2^second.
std::pair<Value, Value> split_exp(Value x) {
  const Value shifted = fma(x, 1 / ln2, kRounder), n = shifted - kRounder;
  const Value r = fma(n, kLn2High - ln2, fma(n, -kLn2High, x));  // |r| <= ln 2 / 2
  return {polynomial(r, {1, 1, 0.5, 0.166665182, 0.041666206, 0.00836895313, 0.00139506022}),
          bitcast(shifted, I32) - 0x4b400000};
}

Value exp_nonpositive(Value x) {
  const auto [fraction, exponent] = split_exp(larger(x, -88.0));  // There the scale's bits are those of 0.
  return fraction * power_of_two(exponent);
}

// It needs no exact reduction, so it takes fewer products than exp.
Value exp2_nonpositive(Value power) {
  const Value x = larger(power, -127.0), shifted = x + kRounder, r = x - (shifted - kRounder);
  return polynomial(r, {1, 0.693147181, 0.240226507, 0.0555036142, 0.00961802277, 0.00133905508, 0.000154719738}) *
         power_of_two(bitcast(shifted, I32) - 0x4b400000);
}

// Two steps reach denormals and infinity.
Value scaled(Value fraction, Value exponent) {
  const Value half = exponent >> 1;
  return fraction * power_of_two(half) * power_of_two(exponent - half);
}

Value exp(Value x) {
  const auto [fraction, exponent] = split_exp(smaller(larger(x, -104.0), 89.0));
  return scaled(fraction, exponent);
}

// x = first * 2^second, with the first in [sqrt(1/2), sqrt(2)).
std::pair<Value, Value> split_log(Value x) {
  const Value tiny = x < 0x1p-126;
  const Value bits = bitcast(select(tiny, x * 0x1p23, x), I32), shift = (bits - 0x3f3504f3) >> 23;
  return {bitcast(bits - (shift << 23), F32), cast(shift, F32) - select(tiny, number(x, 23), 0.0)};
}

Value log(Value x) {
  const auto [m, n] = split_log(x);
  const Value s = (m - 1) / (m + 1);  // log m = 2 atanh s
  const Value result =
      fma(n, kLn2High, fma(n, ln2 - kLn2High, s * polynomial(s * s, {2, 0.666667759, 0.399775386, 0.298718542})));
  return with_limits_of_log(x, result);
}

Value tanh(Value x) {
  const Value e = exp_nonpositive(magnitude(x) * -2);
  const Value small = x * polynomial(x * x, {1, -0.333332986, 0.133319587, -0.0537866838, 0.020805385, -0.00590586849});
  return select(magnitude(x) < 0.6, small, with_sign_of((1 - e) / (1 + e), x));
}

Value erf(Value x) {
  const Value small = x * polynomial(x * x, {1.12837911, -0.37612626, 0.112836003, -0.0268544443, 0.00518953567,
                                             -0.000802084222, 7.88912294e-05});
  const Value log_erfc = polynomial(
      smaller(magnitude(x), 4.0),  // On [1, 4].
      {-0.000353719312, -1.12704003, -0.638225675, -0.103037372, 0.0218053181, -0.00293960748, 0.000185574027});
  return select(magnitude(x) < 1, small, with_sign_of(1 - exp_nonpositive(log_erfc), x));
}

// |x| / (pi / 2) modulo 4, in two words with 62 bits after the point: x's digits times those of 2 / pi that can matter.
// Integers keep this exact for every x, with neither f64 nor a true fma, which GPUs may lack.
std::pair<Value, Value> count_quarter_turns(Value x) {
  constexpr uint32_t kTwoOverPi[] = {0,          0xa2f9836e, 0x4e441529, 0xfc2757d1,
                                     0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
  const Value bits = bitcast(x, U32), shift = ((bits >> 23) & 0xff) - 120, digits = (bits & 0x7fffff) | 0x800000;
  const auto word = [&](int skip) {
    Value chosen = x.builder->constant(U32, kTwoOverPi[skip]);
    for (int i = 1; i < 5; ++i) chosen = select(shift < 32 * i, chosen, kTwoOverPi[skip + i]);
    return chosen;
  };
  const auto window = [&](int skip) { return (word(skip) << shift) | (word(skip + 1) >> 1 >> ~shift); };
  const auto times = [&](int skip) { return cast(digits, U64) * cast(window(skip), U64); };
  const Value product = times(1) + (times(2) >> 32);
  return {digits * window(0) + cast(product >> 32, U32), cast(product, U32)};
}

// sin(|x| + quarter_turns * pi / 2).
Value sine(Value x, int quarter_turns) {
  const auto [top, bottom] = count_quarter_turns(x);
  const Value is_small = magnitude(x) < pi / 4;
  const Value high = cast((top << 2) | (bottom >> 30), I32), low = cast(bottom & 0x3fffffff, I32);
  const Value reduced = fma(cast(high, F32), pi * 0x1p-33, cast(low, F32) * (pi * 0x1p-63));
  const Value r = select(is_small, magnitude(x), reduced), z = r * r;  // |r| <= pi / 4
  const Value quadrant = select(is_small, 0, cast((top + (1 << 29)) >> 30, I32)) + quarter_turns;
  const Value value =
      select(equal(quadrant & 1, 0), r * polynomial(z, {1, -0.166666552, 0.00833216682, -0.000195156579}),
             polynomial(z, {1, -0.5, 0.0416666232, -0.00138867425, 2.43883678e-05}));
  return select(magnitude(x) < HUGE_VAL, select(equal(quadrant & 2, 0), value, -value), NAN);
}

Value sin(Value x) { return sine(x, 0) * with_sign_of(number(x, 1), x); }

// The first 12 of its 24 bits. The product of two such halves is exact, without a true fma.
Value upper_half(Value x) { return bitcast(bitcast(x, U32) & 0xfffff000, F32); }

// The logarithm of a positive number to about 30 bits, as an upper half and the rest.
std::pair<Value, Value> long_log2(Value x) {
  constexpr double kSlope = 2 / ln2, kSlopeHigh = 2954.0 / 1024;
  const auto [m, n] = split_log(x);
  const Value f = m - 1, s_high = upper_half(f / (m + 1));
  const Value s_low = (f - s_high * 2 - s_high * upper_half(f) - s_high * (f - upper_half(f))) / (m + 1);
  const Value s = s_high + s_low, z = s * s;
  const Value series = s * z * polynomial(z, {kSlope / 3, kSlope / 5, kSlope / 7, kSlope / 9, kSlope / 11});
  const Value main = s_high * kSlopeHigh, rest = s_high * (kSlope - kSlopeHigh) + s_low * kSlope + series;
  const Value high = upper_half(n + main + rest);
  return {high, n - high + main + rest};
}

// 2^(high + low), for a sum below 160 in size. Only the last addition rounds away more than a fraction of a bit.
Value long_exp2(Value high, Value low) {
  const Value shifted = high + low + kRounder, near = high - (shifted - kRounder);
  const Value r = near + low, r_high = upper_half(r), t = r * ln2;
  const Value series = t * t * polynomial(t, {0.5, 1 / 6.0, 1 / 24.0, 1 / 120.0, 1 / 720.0, 1 / 5040.0, 1 / 40320.0});
  const Value main = r_high * kLn2High, rest = r_high * (ln2 - kLn2High) + (near - r_high + low) * ln2 + series;
  const Value sum = 1 + main;
  return scaled(sum + (1 - sum + main + rest), bitcast(shifted, I32) - 0x4b400000);
}

// Its error before the last rounding is so small that a power which f32 can hold is exact.
Value pow(Value x, Value y) {
  const Value base = magnitude(x), exponent = smaller(larger(y, -0x1p32), 0x1p32), head = upper_half(exponent);
  const auto [log_high, log_low] = long_log2(base);
  const Value high = head * log_high, low = (exponent - head) * log_high + exponent * log_low;
  const Value total = select((base > 0) & (base < HUGE_VAL), high + low, y * select(equal(x, 0), -HUGE_VAL, base));
  const Value power = select(magnitude(total) < 160, long_exp2(high, low), select(total < 0, 0.0, total * HUGE_VAL));
  return with_limits_of_pow(x, y, power);
}

// Long division of the significands, 40 bits at a time, so that every step is exact.
Value rem(Value x, Value y) {
  const auto exponent = [](Value z) { return larger((bitcast(z, I32) >> 23) & 0xff, 1); };
  const auto digits = [&](Value z) { return cast((bitcast(z, I32) & 0x7fffffff) - ((exponent(z) - 1) << 23), U64); };
  Builder& k = *x.builder;
  const Var rest = k.var(digits(x)), distance = k.var(larger(exponent(x) - exponent(y), 0));
  k.loop(0, 7, [&](Value) {
    const Value step = smaller(distance, 40);
    rest.set((rest << cast(step, U64)) % digits(y));
    distance.set(distance - step);
  });
  const Value size = cast(cast(rest, I32), F32) * 0x1p-23 * power_of_two(exponent(y) - 127);
  const Value is_defined = (magnitude(x) < HUGE_VAL) & (digits(y) > 0) & equal(y, y);
  const Value is_smaller = (bitcast(x, I32) & 0x7fffffff) < (bitcast(y, I32) & 0x7fffffff);
  return select(is_defined, select(is_smaller, x, with_sign_of(size, x)), NAN);
}

Value sigmoid(Value x) {
  const Value e = exp_nonpositive(-magnitude(x));
  return select(x < 0, e, 1.0) / (1 + e);
}

Value gelu(Value x) {
  // The normal distribution's tail beyond |x|. The fit is on [0, 6.5], and keeps falling after that.
  const Value tail =
      exp2_nonpositive(polynomial(magnitude(x), {-0.999999881, -1.15111041, -0.459164828, -0.052633401, 0.00727197668,
                                                 -0.000304601708, -0.000113540176, 2.34383388e-05, -1.45228103e-06}));
  return x * select(x < 0, tail, 1 - tail);
}

Value gelu_tanh(Value x) {
  const double slope = std::sqrt(8 / pi);
  return x * sigmoid(x * fma(x * x, slope * 0.044715, slope));
}

Library library() {
  return {
      {"exp", function(F32, exp)},
      {"exp_nonpositive", function(F32, exp_nonpositive)},
      {"log", function(F32, log)},
      {"tanh", function(F32, tanh)},
      {"erf", function(F32, erf)},
      {"sin", function(F32, sin)},
      {"cos", function(
                  F32, +[](Value x) { return sine(x, 1); })},
      {"pow", function(F32, pow)},
      {"rem", function(F32, rem)},
      {"sigmoid", function(F32, sigmoid)},
      {"silu", function(
                   F32, +[](Value x) { return x * sigmoid(x); })},
      {"gelu", function(F32, gelu)},
      {"gelu_tanh", function(F32, gelu_tanh)},
  };
}

}  // namespace
}  // namespace rlxc::math::f32

namespace rlxc {

const Library& math_library() {
  static const Library library = [] {
    Library all = math::f32::library();
    all.merge(math::f64::library());
    return all;
  }();
  return library;
}

Value call_math(std::string_view name, const std::vector<Value>& x) {
  const DType dtype = x[0].type.dtype;
  return x[0].builder->call(std::string(name) + (dtype == DType::F64 ? "_f64" : ""), dtype, x);
}

Value widen_half(Value x) {
  using enum DType;
  const Value bits = cast(bitcast(x, U16), U32);
  if (x.type.dtype == BF16) return bitcast(bits << 16, F32);
  const Value size = bits & 0x7fff;
  const Value normal = bitcast((size << 13) + select(size < 0x7c00, math::number(size, 112 << 23), 224 << 23), F32);
  const Value denormal = cast(bitcast(size, I32), F32) * 0x1p-24;
  return math::with_sign_of(select(size < 0x400, denormal, normal), bitcast(bits << 16, F32));
}

Value narrow_to_half(Value x, DType half) {
  using enum DType;
  const auto round_off = [](Value bits, int count) {
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
  };
  const Value bits = bitcast(x, U32), size = math::magnitude(x);
  Value result = round_off(bits, 16);
  if (half == F16) {
    const Value normal = smaller(round_off(bitcast(size, U32) - (112 << 23), 13), 0x7c00);
    const Value denormal = bitcast(size + 0.5, U32) - 0x3f000000;  // The sum's last bit is worth 2^-24.
    result = select(size < 0x1p-14, denormal, normal) | ((bits >> 16) & 0x8000);
  }
  return bitcast(cast(select(equal(x, x), result, 0x7fff), U16), half);
}

}  // namespace rlxc
