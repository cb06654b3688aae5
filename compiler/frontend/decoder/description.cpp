#include "compiler/frontend/decoder/description.h"

#include <cmath>

namespace rlxc::decoder {

void Description::check_sizes() const {
  if (layers > kMostLayers) throw Error("it has {} layers", layers).fix("use a model with at most {}", kMostLayers);
  if (heads % kv_heads != 0) {
    throw Error("its {} heads cannot share {} key and value heads", heads, kv_heads)
        .fix("make the first a multiple of the second");
  }
  if (head_size < 1 || head_size > kMostHeadSize || (theta > 0 && head_size % 2 != 0)) {
    throw Error("its heads have {} features", head_size)
        .fix("use 1 to {}, and an even number with rope", kMostHeadSize);
  }
}

std::vector<float> rope_frequencies(double theta, int64_t head_size) {
  std::vector<float> frequencies(head_size / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] =
        1 / std::pow(static_cast<float>(theta), static_cast<float>(2 * pair) / static_cast<float>(head_size));
  }
  return frequencies;
}

}  // namespace rlxc::decoder
