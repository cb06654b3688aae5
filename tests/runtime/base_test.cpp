#include <cmath>
#include <random>

#include "runtime/base/npy.h"
#include "tests/support.h"

namespace rlxc {

TEST_CASE("extents simplify as far as their ranges allow") {
  const Dim batch(Symbol{"batch"}), seq(Symbol{"seq"}), short_seq(Symbol{"short", {1, 100}}),
      even(Symbol{"even", {}, 2});
  const Dim b = Dim::index(1, batch), s = Dim::index(2, seq), i = Dim::index(3, 96), lane = Dim::index(4, 8);
  const std::vector<std::pair<Dim, std::string>> cases = {
      {batch * seq / batch, "seq"},
      {(batch * seq + batch * 3) / (seq + 3), "batch"},
      {min(seq, 512), "min(seq, 512)"},
      {min(short_seq, 512), "short"},
      {max(min(seq, 512) - seq, 0), "0"},
      {even % 2, "0"},
      {((seq + 1) / 2 + 1) / 2, "div(seq + 3, 4)"},
      {(b * seq + s) / seq, "$1"},
      {(b * seq + s) % seq, "$2"},
      {(i * 8 + lane) / 64, "div($3, 8)"},
      {(i * 8 + lane) % 64, "$4 + 8*mod($3, 8)"},
      {recombine(s / 12 * 12 + s / 4 % 3 * 4 + s % 4), "$2"},
  };
  for (const auto& [dim, text] : cases) CHECK(to_string(dim) == text);
  CHECK(proves_below(-1, seq));
  CHECK_FALSE(proves_below(0, seq));
  CHECK_FAILS_WITH(Dim(INT64_MAX) * 2, "too large");
}

TEST_CASE("random extents keep their values through simplification and text") {
  const std::vector<Symbol> symbols = {{"a", {0, 40}}, {"b c", {1, 9}}};
  std::mt19937 random(7);
  for (int trial = 0; trial < 1500; ++trial) {
    const Bindings at = {{"a", random() % 41}, {"b c", 1 + random() % 9}};
    std::vector<std::pair<Dim, int64_t>> pool = {
        {Dim(symbols[0]), at.at("a")}, {Dim(symbols[1]), at.at("b c")}, {-3, -3}, {2, 2}, {4, 4}, {12, 12}};
    for (int step = 0; step < 6; ++step) {
      const auto [x, p] = pool[pool.size() - 1 - random() % 3];
      const auto [y, q] = pool[random() % pool.size()];
      const auto operation = random() % 7;
      if (operation >= 5 && y.range().min < 1) continue;
      const int64_t quotient =
          q > 0 ? static_cast<int64_t>(std::floor(static_cast<double>(p) / static_cast<double>(q))) : 0;
      pool.emplace_back(operation == 0   ? std::pair(x + y, p + q)
                        : operation == 1 ? std::pair(x - y, p - q)
                        : operation == 2 ? std::pair(x * y, p * q)
                        : operation == 3 ? std::pair(min(x, y), std::min(p, q))
                        : operation == 4 ? std::pair(max(x, y), std::max(p, q))
                        : operation == 5 ? std::pair(x / y, quotient)
                                         : std::pair(x % y, p - quotient * q));
    }
    const auto [dim, value] = pool.back();
    const std::string text = to_string(dim);
    Scanner scanner(text);
    INFO(text);
    REQUIRE(recombine(dim).evaluate(at) == value);
    REQUIRE(Dim::parse(scanner, symbols).evaluate(at) == value);
    REQUIRE((dim.range().min <= value && value <= dim.range().max));
  }
}

TEST_CASE("scalars round and saturate as casts do") {
  CHECK(Scalar::of(DType::F16, 65519.0).real == 65504);
  CHECK(Scalar::of(DType::F16, 65520.0).real == HUGE_VAL);
  CHECK(Scalar::of(DType::F16, 2049.0).real == 2048);
  CHECK(Scalar::of(DType::F16, 0x1.8p-25).real == 0x1p-24);
  CHECK(Scalar::of(DType::BF16, 259.0).real == 260);
  CHECK(Scalar::of(DType::I8, int64_t{200}).integer == -56);
  CHECK(Scalar::of(DType::I32, 3e9).integer == INT32_MAX);
  CHECK(Scalar::of(DType::U8, -1.0).integer == 0);
}

TEST_CASE("a .npy file reads back, and a cut one is an error") {
  const Array original = test::array(DType::I16, {2, 3}, {1, 2, 3, 4, 5, -6});
  const std::string bytes = npy_bytes(original);
  CHECK(parse_npy(Blob::copy(bytes)).type() == original.type());
  CHECK(test::values(parse_npy(Blob::copy(bytes))) == test::values(original));
  for (size_t size = 0; size < bytes.size(); ++size)
    CHECK_FAILS_WITH(parse_npy(Blob::copy(bytes.substr(0, size))), "Fix:");
}

TEST_CASE("a zero byte in a name does not cut an error short") {
  const std::string name("a\0b", 3);
  const Error error = Error("no {}", name).fix("add {}", name).within("{}", name);
  CHECK(std::string(error.what()) == "a?b: no a?b\n  Fix: add a?b");
}

}  // namespace rlxc
