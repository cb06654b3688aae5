// Mistral: Llama with a sliding window.

#include "compiler/frontend/decoder/families/parts.h"

namespace rlxc::decoder {

ModelSpec describe_mistral(const Config& config) {
  const Sizes sizes = read_sizes(config, {.context = 131072});
  const Rope rope = read_rope(config, sizes);
  const Ints windows = read_windows(config, sizes, 4096);
  const bool has_bias = config[{"attention_bias"}].flag(false);
  return Parts(config, sizes).model(rope, windows, {.qkv = has_bias, .out = has_bias});
}

}  // namespace rlxc::decoder
