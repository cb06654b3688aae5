#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace rlxc {

enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

constexpr bool is_float(DType type) { return type >= DType::F16; }
constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool is_signed(DType type) { return type >= DType::I8 && type <= DType::I64; }
constexpr bool is_integer(DType type) { return type >= DType::I8 && type <= DType::U64; }

int size_of(DType type);
std::string to_string(DType type);
DType parse_dtype(std::string_view name);

// One element of any type. Floats are held as f64; integers are sign- or zero-extended to 64 bits.
struct Scalar {
  double real = 0;
  int64_t integer = 0;

  // The value of `type` that a cast from this number gives. Floats saturate on their way to an integer.
  static Scalar of(DType type, double value);
  static Scalar of(DType type, int64_t value);
  static Scalar load(DType type, const std::byte* from);
  void store(DType type, std::byte* to) const;
  double as_real(DType type) const;
};

}  // namespace rlxc
