#include "runtime/package/scheme.h"

#include <numeric>

namespace rlxc {
namespace {

// Without underscores, since both `gguf_q4_k` and `gguf_q4k` are in use.
constexpr std::pair<std::string_view, Scheme> kGgufBlocks[] = {
    {"q40", {32, 18}},     {"q41", {32, 20}},    {"q50", {32, 22}},   {"q51", {32, 24}},     {"q80", {32, 34}},
    {"iq4nl", {32, 18}},   {"mxfp4", {32, 17}},  {"nvfp4", {16, 9}},  {"q10", {128, 18}},    {"q20", {128, 34}},
    {"q2k", {256, 84}},    {"q3k", {256, 110}},  {"q4k", {256, 144}}, {"q5k", {256, 176}},   {"q6k", {256, 210}},
    {"q8k", {256, 292}},   {"tq10", {256, 54}},  {"tq20", {256, 66}}, {"iq1s", {256, 50}},   {"iq1m", {256, 56}},
    {"iq2xxs", {256, 66}}, {"iq2xs", {256, 74}}, {"iq2s", {256, 82}}, {"iq3xxs", {256, 98}}, {"iq3s", {256, 110}},
    {"iq4xs", {256, 136}}};

Scheme codes_of(int bits) { return {8 / std::gcd(bits, 8), bits / std::gcd(bits, 8)}; }

std::optional<Scheme> find_dense(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (name == to_string(dtype)) return Scheme{1, size_of(dtype), dtype};
  }
  return {};
}

std::optional<Scheme> find_gguf(std::string type) {
  std::erase(type, '_');
  for (const auto& [name, scheme] : kGgufBlocks) {
    if (name == type) return scheme;
  }
  return find_dense(type);
}

std::optional<Scheme> find_mlx(std::string_view type) {
  if (type.starts_with("mxfp4/")) return codes_of(4);
  if (type.starts_with("mxfp8/")) return codes_of(8);
  for (int bits = 1; bits <= 8; ++bits) {
    if (type.starts_with(fmt::format("affine/{}/", bits))) return codes_of(bits);
  }
  return {};
}

}  // namespace

std::optional<Scheme> find_scheme(std::string_view name) {
  if (name.starts_with("gguf_")) return find_gguf(std::string(name.substr(5)));
  if (name.starts_with("mlx_")) return find_mlx(name.substr(4));
  return find_dense(name);
}

}  // namespace rlxc
