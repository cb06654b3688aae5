// GPT-2: learned positions, layer norms, biases everywhere, and no gate.

#include "compiler/frontend/decoder/families/parts.h"

namespace rlxc::decoder {

ModelSpec describe_gpt2(const Config& config) {
  config[{"scale_attn_weights"}].expect(true);
  config[{"scale_attn_by_inverse_layer_idx"}].expect(false);
  const auto either = [&](const char* usual, Key own) { return config[config[{usual}].absent() ? own : Key{usual}]; };
  const int64_t hidden_size = either("hidden_size", {"n_embd", "embedding_length"}).positive(768);
  const JsonReader head_count = either("num_attention_heads", {"n_head", "attention.head_count"});
  const int64_t heads = head_count.positive(12);
  if (hidden_size % heads != 0) throw head_count.malformed(fmt::format("a divisor of {}", hidden_size));
  const Sizes sizes{.layers = either("num_hidden_layers", {"n_layer", "block_count"}).positive(12),
                    .hidden_size = hidden_size,
                    .intermediate_size = config[{"n_inner", "feed_forward_length"}].positive(4 * hidden_size),
                    .vocab_size = read_vocab_size(config, 50257),
                    .context = either("max_position_embeddings", {"n_positions", "context_length"}).positive(1024),
                    .heads = heads,
                    .kv_heads = config[{.gguf = "attention.head_count_kv"}].positive(heads),
                    .head_size = config[{.gguf = "attention.key_length"}].positive(hidden_size / heads),
                    .epsilon = config[{"layer_norm_epsilon", "attention.layer_norm_epsilon"}].non_negative(1e-5)};
  config[{.gguf = "attention.value_length"}].expect(sizes.head_size);
  const OpKind activation = read_activation(config[{"activation_function"}], "gelu_new");

  const Parts parts(config, sizes,
                    {.root = {"transformer.", ""},
                     .embedding = {"wte", "token_embd"},
                     .positions = {"wpe", "position_embd"},
                     .final_norm = {"ln_f", "output_norm"},
                     .layers = {"h.", "blk."},
                     .mixer_norm = {"ln_1", "attn_norm"},
                     .fused_qkv = {"attn.c_attn", "attn_qkv"},
                     .out = {"attn.c_proj", "attn_output"},
                     .ffn_norm = {"ln_2", "ffn_norm"},
                     .gate = {},
                     .up = {"mlp.c_fc", "ffn_up"},
                     .down = {"mlp.c_proj", "ffn_down"},
                     .norm = OpKind::LayerNorm,
                     .is_tied = true,
                     .hf_transposes = true});
  ModelSpec model = parts.model();
  model.has_learned_positions = true;
  for (int64_t i = 0; i < sizes.layers; ++i) {
    const Attention attention = parts.attention(i, std::nullopt, 0, {.qkv = true, .out = true});
    model.layers.push_back(parts.layer(i, attention, parts.mlp(i, activation, true)));
  }
  return model;
}

}  // namespace rlxc::decoder
