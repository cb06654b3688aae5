// Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values.

#include "compiler/frontend/decoder/families/parts.h"

namespace rlxc::decoder {

ModelSpec describe_qwen2(const Config& config) {
  const Sizes sizes = read_sizes(config, {.context = 32768});
  const Rope rope = read_rope(config, sizes);
  const Ints windows = read_optional_windows(config, sizes);
  return Parts(config, sizes).model(rope, windows, {.qkv = true, .out = false});
}

}  // namespace rlxc::decoder
