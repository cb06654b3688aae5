// Small inputs that would otherwise take a parser's whole stack, memory or time.

#include "runtime/base/npy.h"
#include "runtime/executable/executable.h"
#include "tests/support.h"

namespace rlxc {
namespace {

constexpr size_t kExecutableHeader = 20;

Executable executable_of(std::string_view cbor) {
  const Blob bytes = Blob::copy(serialize({}).substr(0, kExecutableHeader).append(cbor));
  Scalar{.integer = static_cast<int64_t>(checksum(cbor))}.store(DType::U64, bytes.data() + kExecutableHeader - 8);
  return deserialize_executable(bytes);
}

}  // namespace

TEST_CASE("an executable's nesting is limited, even if its checksum is right") {
  CHECK_FAILS_WITH(executable_of(std::string(1 << 20, '\x81')), "nests more than 64");
  for (const char in_pieces : {'\x5f', '\x7f', '\x9f', '\xbf'}) {
    CHECK_FAILS_WITH(executable_of(std::string(1 << 20, in_pieces)), "no length");
  }
}

TEST_CASE("an executable's numbers are neither rounded nor wrapped") {
  const auto with_buffers = [](std::string_view number) {
    std::string cbor = serialize({.kernels = {{.buffers = 1}}}).substr(kExecutableHeader);
    return executable_of(cbor.replace(cbor.find("buffers\x01") + 7, 1, number));
  };
  CHECK(with_buffers("\x02").kernels[0].buffers == 2);
  CHECK_FAILS_WITH(with_buffers("\xfa\x7f\x01\x01\x01"), "out of range");
  CHECK_FAILS_WITH(with_buffers("\x1b\x01\x01\x01\x01\x01\x01\x01\x01"), "out of range");
}

TEST_CASE("an extent's degree is limited, and its coefficients may be any int64") {
  const Dim n(Symbol{"n"}), m(Symbol{"m"});
  Dim power = n;
  for (int degree = 1; degree < 128; degree *= 2) power = power * power;
  CHECK_FAILS_WITH(power * n, "too large");
  CHECK((n * INT64_MIN / (m * 3)).evaluate({{"n", 1}, {"m", 1}}) == INT64_MIN / 3 - 1);
}

TEST_CASE("a .npy file's rank is limited") {
  CHECK_FAILS_WITH(parse_npy(Blob::copy(npy_bytes(Array::zeros(DType::F32, Ints(33, 1))))), "at most 32 axes");
}

}  // namespace rlxc
