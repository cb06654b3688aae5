#include "compiler/frontend/decoder/blocks/blocks.h"

namespace rlxc::decoder {
namespace {

// The queries and, unless they are another layer's, the keys and values.
std::vector<Tensor> project(const BlockWriter& b, const Attention& mixer, Tensor x) {
  std::vector<Tensor> parts;
  parts.reserve(3);
  for (const Linear& linear : mixer.qkv) parts.push_back(b.apply(linear, x));
  if (parts.size() == 2) parts.push_back(parts[1]);
  if (parts.size() == 3 || mixer.kv_layer) return parts;
  const int64_t kv_size = mixer.kv_heads * mixer.head_size, q_size = mixer.qkv[0].out - 2 * kv_size;
  const Tensor all = parts[0];
  return {slice(all, 2, 0, q_size), slice(all, 2, q_size, kv_size), slice(all, 2, q_size + kv_size, kv_size)};
}

Tensor rotated(const BlockWriter& b, const std::optional<Rope>& rope, Tensor heads) {
  b.w.graph.source = b.prefix + "rope";
  if (!rope) return heads;
  const auto [cos, sin] = b.w.rotation(*rope);
  const auto own = [&](Tensor table) { return Writer::last_tokens(table, table.rank() - 2, heads.shape()[2]); };
  const Tensor turned = make(OpKind::Rope, {slice(heads, 3, 0, rope->size), own(cos), own(sin)});
  const Dim rest = heads.shape()[3] - rope->size;
  return rest == 0 ? turned : concat({turned, slice(heads, 3, rope->size, rest)}, 3);
}

}  // namespace

Tensor build_block(const BlockWriter& b, const Attention& mixer, Tensor x) {
  const std::vector<Tensor> parts = project(b, mixer, x);
  const std::string cache = (mixer.kv_layer ? b.model.layers.at(*mixer.kv_layer).prefix : b.prefix) + "attention";
  // Ahead of any norm of the queries, so that a GPU writes the values in the launch that makes them.
  if (!mixer.kv_layer) {
    b.w.remember(cache, kValues, b.apply(mixer.v_norm, Writer::split_heads(parts[2], mixer.kv_heads)), mixer.window);
  }
  const Tensor with_gates = Writer::split_heads(parts[0], mixer.heads);
  const Tensor queries = rotated(b, mixer.rope, b.apply(mixer.q_norm, slice(with_gates, 3, 0, mixer.head_size)));
  if (!mixer.kv_layer) {
    const Tensor keys = b.apply(mixer.k_norm, Writer::split_heads(parts[1], mixer.kv_heads));
    b.w.remember(cache, kKeys, rotated(b, mixer.rope, keys), mixer.window);
  }
  const Tensor sinks = mixer.sinks.empty() ? Tensor() : b.w.vector(mixer.sinks, mixer.heads);
  b.w.graph.source = b.prefix + "attention";
  Tensor y = Writer::join_heads(b.w.attend(cache, queries, {.scale = mixer.scale, .soft_cap = mixer.soft_cap}, sinks));
  if (mixer.is_gated) {
    y = y * make(OpKind::Sigmoid, {Writer::join_heads(slice(with_gates, 3, mixer.head_size, mixer.head_size))});
  }
  return b.apply(mixer.out, y);
}

}  // namespace rlxc::decoder
