#include "runtime/base/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/base/error.h"

namespace rlxc {
namespace {

struct Row {
  std::string_view name;
  int size;
  int fraction_bits = 0;
};

constexpr auto kTypes = std::to_array<Row>({{"bool", 1},
                                            {"i8", 1},
                                            {"i16", 2},
                                            {"i32", 4},
                                            {"i64", 8},
                                            {"u8", 1},
                                            {"u16", 2},
                                            {"u32", 4},
                                            {"u64", 8},
                                            {"f16", 2, 10},
                                            {"bf16", 2, 7},
                                            {"f32", 4, 23},
                                            {"f64", 8, 52}});

const Row& row(DType type) { return kTypes.at(static_cast<size_t>(type)); }

// The layout of a 16-bit float: sign, biased exponent, fraction.
struct Half {
  int fraction_bits;
  int bias() const { return (1 << (14 - fraction_bits)) - 1; }
  int infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }

  double decode(int bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = std::max(magnitude >> fraction_bits, 1);
    double value = std::ldexp(magnitude - ((exponent - 1) << fraction_bits), exponent - bias() - fraction_bits);
    if (magnitude >= infinity()) value = magnitude == infinity() ? INFINITY : NAN;
    return bits == magnitude ? value : -value;
  }

  int encode(double value) const {
    if (std::isnan(value)) return 0x7fff;
    const int exponent = std::clamp(std::ilogb(value), 1 - bias(), bias() + 1);
    const double steps = std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
    const double magnitude = std::min<double>(((exponent + bias() - 1) << fraction_bits) + steps, infinity());
    return (std::signbit(value) ? 0x8000 : 0) | static_cast<int>(magnitude);
  }
};

}  // namespace

int size_of(DType type) { return row(type).size; }

std::string to_string(DType type) { return std::string(row(type).name); }

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &Row::name);
  if (found == kTypes.end()) throw Error("'{}' is not an element type", name).fix("use a name such as f32 or i64");
  return static_cast<DType>(found - kTypes.begin());
}

Scalar Scalar::of(DType type, double value) {
  const Half half{row(type).fraction_bits};
  if (is_half(type)) return {.real = half.decode(half.encode(value))};
  if (is_float(type)) return {.real = type == DType::F32 ? static_cast<float>(value) : value};
  if (type == DType::Bool) return {.integer = value != 0};
  if (std::isnan(value)) return {};
  const int bits = 8 * size_of(type) - is_signed(type);
  const double limit = std::ldexp(1.0, bits);
  if (value >= limit) return {.integer = static_cast<int64_t>(~uint64_t{0} >> (64 - bits))};
  if (is_signed(type)) return {.integer = static_cast<int64_t>(std::max(value, -limit))};
  return {.integer = static_cast<int64_t>(static_cast<uint64_t>(std::max(value, 0.0)))};
}

Scalar Scalar::of(DType type, int64_t value) {
  if (!is_integer(type)) return of(type, static_cast<double>(value));
  const int unused = 64 - 8 * size_of(type);
  const uint64_t top = static_cast<uint64_t>(value) << unused;
  return {.integer = is_signed(type) ? static_cast<int64_t>(top) >> unused : static_cast<int64_t>(top >> unused)};
}

Scalar Scalar::load(DType type, const std::byte* from) {
  int64_t bits = 0;
  std::memcpy(&bits, from, size_of(type));
  if (is_half(type)) return {.real = Half{row(type).fraction_bits}.decode(static_cast<int>(bits))};
  if (type == DType::F32) return {.real = std::bit_cast<float>(static_cast<uint32_t>(bits))};
  if (type == DType::F64) return {.real = std::bit_cast<double>(bits)};
  return of(type, bits);
}

void Scalar::store(DType type, std::byte* to) const {
  int64_t bits = integer;
  if (is_half(type)) bits = Half{row(type).fraction_bits}.encode(real);
  if (type == DType::F32) bits = std::bit_cast<uint32_t>(static_cast<float>(real));
  if (type == DType::F64) bits = std::bit_cast<int64_t>(real);
  std::memcpy(to, &bits, size_of(type));
}

double Scalar::as_real(DType type) const {
  if (is_float(type)) return real;
  return type == DType::U64 ? static_cast<double>(static_cast<uint64_t>(integer)) : static_cast<double>(integer);
}

}  // namespace rlxc
