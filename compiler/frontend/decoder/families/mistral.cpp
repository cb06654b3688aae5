// Mistral: Llama with a sliding window.

#include "compiler/frontend/decoder/families/parts.h"

namespace rlxc::decoder {

ModelSpec describe_mistral(const Config& config) {
  const Sizes sizes = read_sizes(config, {.context = 131072});
  const Rope rope = read_rope(config, sizes);
  const Ints windows = read_windows(config, sizes, 4096);
  const bool has_bias = config[{"attention_bias"}].flag(false);

  const Parts parts(config, sizes);
  ModelSpec model = parts.model();
  for (int64_t i = 0; i < sizes.layers; ++i) {
    const Attention attention = parts.attention(i, rope, windows[i], {.qkv = has_bias, .out = has_bias});
    model.layers.push_back(parts.layer(i, attention, parts.mlp(i)));
  }
  return model;
}

}  // namespace rlxc::decoder
