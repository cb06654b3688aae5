#include "compiler/frontend/onnx/exact_halves.h"

#include <cstring>

#include "compiler/graph/build.h"
#include "compiler/graph/patterns.h"

namespace rlxc::onnx {
namespace {

// Those of f32's bits that f16 lacks at this exponent.
constexpr uint32_t lost_in_f16(uint32_t bits) {
  const int exponent = static_cast<int>(bits >> 23 & 255) - 127;
  return exponent > 15 || exponent < -24 ? 0x7fff'ffff : exponent >= -14 ? 0x1fff : (1U << (-1 - exponent)) - 1;
}

// A processor may flush a subnormal bf16 to 0.
constexpr uint32_t lost_in_bf16(uint32_t bits) { return (bits >> 23 & 255) == 0 ? 0x7fff'ffff : 0xffff; }

// Most weights fail at their first element.
template <uint32_t lost(uint32_t)>
bool is_exact(std::string_view floats) {
  for (const char *next = floats.data(), *end = next + floats.size(); next != end; next += sizeof(uint32_t)) {
    uint32_t bits = 0;
    std::memcpy(&bits, next, sizeof bits);
    if (bits & lost(bits)) return false;
  }
  return true;
}

DType narrowest_type(const Array& weight) {
  const std::string_view floats = weight.data.view();
  return is_exact<lost_in_f16>(floats) ? DType::F16 : is_exact<lost_in_bf16>(floats) ? DType::BF16 : DType::F32;
}

}  // namespace

Graph mark_exact_halves(Graph graph) {
  bool has_past = false;
  for (NodeId id = 0; id < graph.size(); ++id) has_past = has_past || appends_to_past({&graph, id});
  if (!has_past) return graph;
  std::map<std::string, DType> types;
  return rewrite(graph, [&](Tensor y) -> Tensor {
    if (!y.is(OpKind::MatMul)) return {};
    const Tensor matrix = y.input(1);
    const Node& stored = behind_views(matrix).node();
    if (stored.op != OpKind::Weight || !stored.is_constant || stored.type.dtype != DType::F32) return {};
    const auto [known, is_new] = types.try_emplace(stored.name());
    if (is_new) known->second = narrowest_type(graph.weights.at(stored.name()).array);
    return with_operands(y, y.input(0), cast(cast(matrix, known->second), DType::F32));
  });
}

}  // namespace rlxc::onnx
