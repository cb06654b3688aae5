// Hugging Face folders, as transformers 4 and 5 save them. An absent setting has that library's default.

#include <algorithm>
#include <filesystem>
#include <numbers>

#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/settings.h"

namespace rlxc::decoder {
namespace {

namespace fs = std::filesystem;

Names llama_names(const std::string& root) {
  return {.embedding = root + "embed_tokens",
          .positions = root + "embed_positions",
          .final_norm = root + "norm",
          .head = "lm_head",
          .layer = root + "layers.",
          .attention_norm = "input_layernorm",
          .query = "self_attn.q_proj",
          .key = "self_attn.k_proj",
          .value = "self_attn.v_proj",
          .query_norm = "self_attn.q_norm",
          .key_norm = "self_attn.k_norm",
          .attention_out = "self_attn.o_proj",
          .mlp_norm = "post_attention_layernorm",
          .gate = "mlp.gate_proj",
          .up = "mlp.up_proj",
          .down = "mlp.down_proj"};
}

Names gpt2_names(const std::string& root) {
  return {.embedding = root + "wte",
          .positions = root + "wpe",
          .final_norm = root + "ln_f",
          .head = "lm_head",
          .layer = root + "h.",
          .attention_norm = "ln_1",
          .query_key_value = "attn.c_attn",
          .attention_out = "attn.c_proj",
          .mlp_norm = "ln_2",
          .up = "mlp.c_fc",
          .down = "mlp.c_proj"};
}

OpKind read_activation(const Settings& config, const std::string& key, const std::string& otherwise) {
  using enum OpKind;
  static const std::map<std::string, OpKind> known = {{"silu", Silu},          {"swish", Silu},
                                                      {"gelu", Gelu},          {"gelu_new", GeluTanh},
                                                      {"gelu_fast", GeluTanh}, {"gelu_pytorch_tanh", GeluTanh}};
  const auto found = known.find(config.text(key, otherwise));
  if (found == known.end()) throw config.unsupported(key, "with silu or gelu");
  return found->second;
}

// Slow frequencies are divided by the factor, fast ones are kept, and those between are blended.
std::vector<float> llama3_factors(const Settings& rope, const Description& model) {
  const double factor = rope.real("factor"), low = rope.real("low_freq_factor"), high = rope.real("high_freq_factor");
  const auto trained = static_cast<double>(rope.integer("original_max_position_embeddings", model.context));
  std::vector<float> factors;
  for (const float frequency : rope_frequencies(model.theta, model.head_size)) {
    const double turns = trained * frequency / (2 * std::numbers::pi);
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    factors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return factors;
}

void read_rope(const Settings& config, Description& model) {
  const Settings rope = config.section(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  model.theta =
      rope.real("rope_theta", config.section("rope_parameters").real("rope_theta", config.real("rope_theta", 10000)));
  if (model.theta == 0) throw config.unsupported("rope_theta", "where it is above 0");
  for (const Settings* settings : {&config, &rope}) settings->expect("partial_rotary_factor", 1);
  model.check_sizes();

  const std::string type = rope.text("rope_type", rope.text("type", "default"));
  if (type == "llama3") {
    model.rope_factors = llama3_factors(rope, model);
  } else if (type == "linear") {
    model.rope_factors.assign(model.head_size / 2, static_cast<float>(rope.real("factor")));
  } else if (type != "default") {
    throw rope.unsupported(rope.has("rope_type") ? "rope_type" : "type", "with default, linear or llama3 rope");
  }
  if (type != "default" && rope.real("factor") == 0) throw rope.unsupported("factor", "where it is above 0");
  rope.refuse_unread();
}

void read_windows(const Settings& config, const std::string& family, Description& model) {
  const bool is_qwen = family.starts_with("qwen");
  const int64_t window =
      config.integer("sliding_window", family == "llama" || config.lists("sliding_window") ? 0 : 4096, 0);
  if (window == 0 || window >= model.context || (is_qwen && !config.flag("use_sliding_window", false))) return;
  if (family == "llama") throw config.unsupported("sliding_window", "of type mistral, or without it");

  const int64_t first = is_qwen ? config.integer("max_window_layers", 28, 0) : 0;
  const auto& types = config.raw("layer_types");
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    model.windows.push_back((types.is_null() ? layer >= first : types[layer] == "sliding_attention") ? window : 0);
  }
}

void check_layer_types(const Settings& config, int64_t layers) {
  const auto& types = config.raw("layer_types");
  const auto is_known = [](const auto& type) { return type == "full_attention" || type == "sliding_attention"; };
  if (types.is_null() ||
      (types.is_array() && std::ssize(types) == layers && std::all_of(types.begin(), types.end(), is_known)))
    return;
  throw config.unsupported("layer_types", "with full_attention or sliding_attention for each layer");
}

Description describe_llama(const Settings& config, const std::string& family) {
  Description model{.layers = config.integer("num_hidden_layers"),
                    .width = config.integer("hidden_size"),
                    .hidden = config.integer("intermediate_size"),
                    .vocabulary = config.integer("vocab_size"),
                    .context = config.integer("max_position_embeddings", family == "llama" ? 2048 : 32768),
                    .heads = config.integer("num_attention_heads"),
                    .epsilon = config.real("rms_norm_eps", 1e-6),
                    .activation = read_activation(config, "hidden_act", "silu"),
                    .is_tied = config.flag("tie_word_embeddings", false),
                    .names = llama_names("model.")};
  model.kv_heads = config.integer("num_key_value_heads", model.heads);
  model.head_size = config.integer("head_dim", family == "qwen3" ? 128 : model.width / model.heads);
  model.has_out_bias = family != "qwen2" && config.flag("attention_bias", false);
  model.has_qkv_bias = family == "qwen2" || model.has_out_bias;
  model.has_mlp_bias = config.flag("mlp_bias", false);
  model.has_qk_norm = family == "qwen3";
  read_rope(config, model);
  check_layer_types(config, model.layers);
  read_windows(config, family, model);
  return model;
}

Description describe_gpt2(const Settings& config) {
  config.expect("scale_attn_weights", true);
  config.expect("scale_attn_by_inverse_layer_idx", false);
  const int64_t width = config.integer("n_embd", 768), heads = config.integer("n_head", 12);
  if (width % heads != 0) throw config.unsupported("n_head", "where it divides n_embd");
  Description model{.layers = config.integer("n_layer", 12),
                    .width = width,
                    .hidden = config.integer("n_inner", 4 * width),
                    .vocabulary = config.integer("vocab_size", 50257),
                    .context = config.integer("n_positions", 1024),
                    .heads = heads,
                    .kv_heads = heads,
                    .head_size = width / heads,
                    .norm = OpKind::LayerNorm,
                    .epsilon = config.real("layer_norm_epsilon", 1e-5),
                    .activation = read_activation(config, "activation_function", "gelu_new"),
                    .is_gated = false,
                    .is_tied = config.flag("tie_word_embeddings", true),
                    .has_qkv_bias = true,
                    .has_out_bias = true,
                    .has_mlp_bias = true,
                    .names = gpt2_names("transformer."),
                    .is_qkv_fused = true,
                    .are_layers_transposed = true};
  model.check_sizes();
  return model;
}

// What related families add to these configurations.
void refuse_extensions(const Settings& config) {
  for (const char* key :
       {"quantization_config", "attn_logit_softcapping", "final_logit_softcapping", "clip_qkv", "query_pre_attn_scalar",
        "attention_multiplier", "attention_chunk_size", "no_rope_layers", "dual_chunk_attention_config"}) {
    config.expect(key, nullptr);
  }
  for (const char* key : {"num_local_experts", "num_experts"}) config.expect(key, 0);
  for (const char* key : {"embedding_multiplier", "residual_multiplier", "logits_scaling", "logit_scale"})
    config.expect(key, 1);
  for (const char* key : {"rope_interleaved", "use_mrope", "add_cross_attention", "is_encoder_decoder", "alibi"})
    config.expect(key, false);
  config.expect("is_causal", true);
}

void read_tensors(const std::string& path, Description& model) {
  model.checkpoint = read_safetensors(path);
  // A model that was saved without its head has no prefix.
  const Names bare = (model.is_qkv_fused ? gpt2_names : llama_names)("");
  if (model.checkpoint.has(bare.embedding + ".weight")) model.names = bare;
}

void read_text_settings(const fs::path& folder, Description& model) {
  if (fs::exists(folder / "tokenizer.json")) model.tokenizer = Blob::map_file(folder / "tokenizer.json");
  for (const char* name : {"config.json", "generation_config.json"}) {
    if (!fs::exists(folder / name)) continue;
    const Ints stops = Settings::from_file(folder / name).token_ids("eos_token_id");
    if (!stops.empty()) model.stop_tokens = stops;
  }
}

}  // namespace

Description describe_config(const Settings& config) {
  const std::string family = config.text("model_type");
  if (family != "gpt2" && family != "llama" && family != "mistral" && family != "qwen2" && family != "qwen3") {
    throw config.unsupported("model_type", "of type llama, mistral, qwen2, qwen3 or gpt2, or export this one to ONNX");
  }
  refuse_extensions(config);
  return family == "gpt2" ? describe_gpt2(config) : describe_llama(config, family);
}

Description describe_folder(const std::string& folder) {
  const fs::path config = fs::path(folder) / "config.json";
  if (!fs::exists(config))
    throw Error("it is a folder with no config.json").fix("give a model's file, or its whole Hugging Face folder");
  Description model = describe_config(Settings::from_file(config));
  read_tensors(folder, model);
  if (model.is_tied) model.checkpoint.tie(model.names.embedding + ".weight", model.names.head + ".weight");
  read_text_settings(folder, model);
  return model;
}

Description describe_tensors(const std::string& path) {
  Description model{.names = llama_names("model.")};
  read_tensors(path, model);
  model.has_qk_norm = model.checkpoint.has(model.names.layer + "0." + model.names.query_norm + ".weight");
  read_text_settings(fs::is_directory(path) ? fs::path(path) : fs::absolute(path).parent_path(), model);
  return model;
}

}  // namespace rlxc::decoder
