// Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values.

#include "compiler/frontend/decoder/families/parts.h"

namespace rlxc::decoder {

ModelSpec describe_qwen2(const Config& config) {
  const Sizes sizes = read_sizes(config, {.context = 32768});
  const Rope rope = read_rope(config, sizes);
  const Ints windows = read_optional_windows(config, sizes);

  const Parts parts(config, sizes);
  ModelSpec model = parts.model();
  for (int64_t i = 0; i < sizes.layers; ++i) {
    const Attention attention = parts.attention(i, rope, windows[i], {.qkv = true, .out = false});
    model.layers.push_back(parts.layer(i, attention, parts.mlp(i)));
  }
  return model;
}

}  // namespace rlxc::decoder
