// Qwen3: Llama with a norm on each head of the queries and keys.

#include "compiler/frontend/decoder/families/parts.h"

namespace rlxc::decoder {

ModelSpec describe_qwen3(const Config& config) {
  const Sizes sizes = read_sizes(config, {.context = 32768, .head_size = 128});
  const Rope rope = read_rope(config, sizes);
  const Ints windows = read_optional_windows(config, sizes);
  const bool has_bias = config[{"attention_bias"}].flag(false);

  const Parts parts(config, sizes);
  ModelSpec model = parts.model();
  for (int64_t i = 0; i < sizes.layers; ++i) {
    Attention attention = parts.attention(i, rope, windows[i], {.qkv = has_bias, .out = has_bias});
    attention.q_norm = parts.norm(i, {"self_attn.q_norm", "attn_q_norm"});
    attention.k_norm = parts.norm(i, {"self_attn.k_norm", "attn_k_norm"});
    model.layers.push_back(parts.layer(i, attention, parts.mlp(i)));
  }
  return model;
}

}  // namespace rlxc::decoder
