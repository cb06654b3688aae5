// The settings that families share, other than rope's.

#include <algorithm>

#include "compiler/frontend/decoder/families/parts.h"

namespace rlxc::decoder {
namespace {

constexpr int64_t kMostLayers = 4096, kMostHeadSize = 1024;

// Whether each layer has a window, if config.json lists that.
std::vector<bool> read_layer_types(const Config& config, const Sizes& sizes) {
  const JsonReader types = config[{"layer_types"}];
  if (types.absent()) return {};
  std::vector<bool> slides;
  for (const JsonReader& type : types.list()) {
    if (type.text() != "full_attention" && type.text() != "sliding_attention") {
      throw type.unsupported().fix("use a model with full_attention or sliding_attention in each layer");
    }
    slides.push_back(type.text() == "sliding_attention");
  }
  if (std::ssize(slides) != sizes.layers) throw types.malformed("a list with a type for each layer");
  return slides;
}

}  // namespace

void Sizes::check(bool has_rope) const {
  if (layers > kMostLayers) throw Error("it has {} layers", layers).fix("use a model with at most {}", kMostLayers);
  if (heads % kv_heads != 0) {
    throw Error("its {} heads cannot share {} key and value heads", heads, kv_heads)
        .fix("make the first a multiple of the second");
  }
  if (head_size < 1 || head_size > kMostHeadSize || (has_rope && head_size % 2 != 0)) {
    throw Error("its heads have {} features", head_size)
        .fix("use 1 to {}, and an even number with rope", kMostHeadSize);
  }
}

int64_t read_vocab_size(const Config& config, std::optional<int64_t> otherwise) {
  const JsonReader size = config[{"vocab_size", "vocab_size"}];
  if (!config.is_gguf()) return size.positive(otherwise);
  const Ints& embedding = config.tensors.at("token_embd.weight").shape;  // Few files have the setting.
  return embedding.empty() ? 1 : std::max<int64_t>(embedding[0], 1);
}

Sizes read_sizes(const Config& config, const Sizes& defaults) {
  const auto in_folder = [&](auto value) { return config.is_gguf() ? std::nullopt : std::optional(value); };
  Sizes sizes{.layers = config[{"num_hidden_layers", "block_count"}].positive(),
              .hidden_size = config[{"hidden_size", "embedding_length"}].positive(),
              .intermediate_size = config[{"intermediate_size", "feed_forward_length"}].positive(),
              .vocab_size = read_vocab_size(config),
              .context = config[{"max_position_embeddings", "context_length"}].positive(in_folder(defaults.context)),
              .heads = config[{"num_attention_heads", "attention.head_count"}].positive(),
              .epsilon = config[{"rms_norm_eps", "attention.layer_norm_rms_epsilon"}].non_negative(in_folder(1e-6))};
  sizes.kv_heads = config[{"num_key_value_heads", "attention.head_count_kv"}].positive(sizes.heads);
  const bool has_default = !config.is_gguf() && defaults.head_size > 0;
  sizes.head_size = config[{"head_dim", "attention.key_length"}].positive(
      has_default ? defaults.head_size : sizes.hidden_size / sizes.heads);
  config[{.gguf = "attention.value_length"}].expect(sizes.head_size);
  sizes.check();
  return sizes;
}

OpKind read_activation(const JsonReader& setting, const std::string& otherwise) {
  static const std::map<std::string, OpKind> known = {
      {"silu", OpKind::Silu},         {"swish", OpKind::Silu},         {"gelu", OpKind::Gelu},
      {"gelu_new", OpKind::GeluTanh}, {"gelu_fast", OpKind::GeluTanh}, {"gelu_pytorch_tanh", OpKind::GeluTanh}};
  const auto found = known.find(setting.text(otherwise));
  if (found == known.end()) throw setting.unsupported().fix("use a model with silu or gelu");
  return found->second;
}

Ints read_windows(const Config& config, const Sizes& sizes, int64_t size, int64_t first) {
  const JsonReader setting = config[{"sliding_window", "attention.sliding_window"}];
  Ints windows(sizes.layers, setting.count(config.is_gguf() || setting.is_listed() ? 0 : size));
  if (config.is_gguf()) return windows;
  const std::vector<bool> slides = read_layer_types(config, sizes);
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    if (windows[layer] >= sizes.context || !(slides.empty() ? layer >= first : slides[layer])) windows[layer] = 0;
  }
  return windows;
}

Ints read_optional_windows(const Config& config, const Sizes& sizes) {
  Ints windows = read_windows(config, sizes, 4096, config[{"max_window_layers"}].count(28));
  if (!config[{"use_sliding_window"}].flag(config.is_gguf())) std::ranges::fill(windows, 0);
  return windows;
}

}  // namespace rlxc::decoder
