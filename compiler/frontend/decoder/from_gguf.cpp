// GGUF files, as llama.cpp's converter writes them. Whether a model has biases or a head shows only in its tensors.

#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/gguf.h"
#include "runtime/tokenizer/gguf_vocabulary.h"

namespace rlxc::decoder {
namespace {

Names gguf_names() {
  return {.embedding = "token_embd",
          .positions = "position_embd",
          .final_norm = "output_norm",
          .head = "output",
          .layer = "blk.",
          .attention_norm = "attn_norm",
          .query = "attn_q",
          .key = "attn_k",
          .value = "attn_v",
          .query_key_value = "attn_qkv",
          .query_norm = "attn_q_norm",
          .key_norm = "attn_k_norm",
          .attention_out = "attn_output",
          .mlp_norm = "ffn_norm",
          .gate = "ffn_gate",
          .up = "ffn_up",
          .down = "ffn_down"};
}

void read_gguf_rope(const Settings& settings, const std::string& rope, Description& model) {
  model.theta = settings.real(rope + "freq_base", 10000);
  if (model.theta == 0) throw settings.unsupported(rope + "freq_base", "where it is above 0");
  settings.expect(rope + "dimension_count", model.head_size);
  model.check_sizes();

  const std::string type = settings.text(rope + "scaling.type", "linear");
  if (type != "none" && type != "linear")
    throw settings.unsupported(rope + "scaling.type", "with linear rope scaling, or none");
  for (const char* remark : {"scaling.original_context_length", "scaling.finetuned"}) settings.ignore(rope + remark);
  const double factor = settings.real(rope + "scaling.factor", settings.real(rope + "scale_linear", 1));
  if (type == "linear" && factor != 0 && factor != 1)
    model.rope_factors.assign(model.head_size / 2, static_cast<float>(factor));

  const std::string table = "rope_freqs.weight";
  if (!model.checkpoint.has(table)) return;
  const StoredTensor& stored = model.checkpoint.at(table, {model.head_size / 2});
  if (stored.format) throw Error("the tensor '{}' is quantized", table).fix("store it as floats");
  model.rope_factors.resize(model.head_size / 2, 1);
  for (int64_t i = 0; float& each : model.rope_factors) each *= static_cast<float>(stored.weight.array.get(i++).real);
  model.checkpoint.tensors.erase(table);
}

std::string tokenizer_of(GgufFile& file, const Settings& settings) {
  const auto key = [](const char* name) { return std::string("tokenizer.ggml.") + name; };
  const auto id = [&](const char* name) {
    return settings.has(key(name)) ? std::optional(settings.integer(key(name), {}, 0)) : std::nullopt;
  };
  const auto flag = [&](const char* name) {
    return settings.has(key(name)) ? std::optional(settings.flag(key(name), false)) : std::nullopt;
  };
  GgufVocabulary vocabulary{.model = settings.text(key("model")),
                            .pre = settings.text(key("pre"), ""),
                            .tokens = file.string_lists[key("tokens")],
                            .merges = file.string_lists[key("merges")],
                            .bos = id("bos_token_id"),
                            .eos = id("eos_token_id"),
                            .unknown = id("unknown_token_id"),
                            .add_bos = flag("add_bos_token"),
                            .add_eos = flag("add_eos_token"),
                            .add_space_prefix = flag("add_space_prefix")};
  const Array &scores = file.number_lists[key("scores")], &types = file.number_lists[key("token_type")];
  for (int64_t i = 0; i < scores.size(); ++i) vocabulary.scores.push_back(static_cast<float>(scores.get(i).real));
  for (int64_t i = 0; i < types.size(); ++i)
    vocabulary.token_types.push_back(static_cast<int32_t>(types.get(i).integer));
  return tokenizer_json(vocabulary);
}

}  // namespace

Description describe_gguf(const std::string& path, const Warn& warn) {
  GgufFile file = read_gguf(path);
  const Settings settings(file.metadata);
  const std::string family = settings.text("general.architecture"), own = family + ".", attention = own + "attention.";
  if (family != "llama" && family != "qwen2" && family != "qwen3" && family != "gpt2") {
    throw settings.unsupported("general.architecture", "of the architecture llama, qwen2, qwen3 or gpt2");
  }

  Description model{.layers = settings.integer(own + "block_count"),
                    .width = settings.integer(own + "embedding_length"),
                    .hidden = settings.integer(own + "feed_forward_length"),
                    .context = settings.integer(own + "context_length"),
                    .heads = settings.integer(attention + "head_count"),
                    .has_qk_norm = family == "qwen3",
                    .names = gguf_names(),
                    .are_pairs_adjacent = family == "llama",
                    .checkpoint = std::move(file.checkpoint)};
  const Checkpoint& tensors = model.checkpoint;
  const Ints& embedding = tensors.at("token_embd.weight").shape;
  model.vocabulary = embedding.empty() ? 1 : std::max<int64_t>(embedding[0], 1);
  model.kv_heads = settings.integer(attention + "head_count_kv", model.heads);
  model.head_size = settings.integer(attention + "key_length", model.width / model.heads);
  model.is_tied = !tensors.has("output.weight");
  model.is_qkv_fused = tensors.has("blk.0.attn_qkv.weight") && !model.are_pairs_adjacent;
  model.has_qkv_bias = tensors.has(model.is_qkv_fused ? "blk.0.attn_qkv.bias" : "blk.0.attn_q.bias");
  model.has_out_bias = tensors.has("blk.0.attn_output.bias");
  model.has_mlp_bias = tensors.has("blk.0.ffn_up.bias");
  model.check_sizes();

  if (family == "gpt2") {
    model.norm = OpKind::LayerNorm;
    model.activation = OpKind::GeluTanh;
    model.is_gated = false;
    model.epsilon = settings.real(attention + "layer_norm_epsilon");
  } else {
    model.epsilon = settings.real(attention + "layer_norm_rms_epsilon");
    read_gguf_rope(settings, own + "rope.", model);
  }
  if (const int64_t window = settings.integer(attention + "sliding_window", 0, 0))
    model.windows.assign(model.layers, window);
  settings.expect(attention + "value_length", model.head_size);
  settings.expect(attention + "causal", true);
  settings.ignore(own + "vocab_size");
  settings.refuse_unread(own);

  for (const char* end : {"eos", "eot", "eom"}) {
    for (const int64_t id : settings.token_ids(fmt::format("tokenizer.ggml.{}_token_id", end)))
      model.stop_tokens.push_back(id);
  }
  if (!file.string_lists.contains("tokenizer.ggml.tokens")) return model;
  try {
    model.tokenizer = Blob::copy(tokenizer_of(file, settings));
  } catch (const Error& error) {
    warn(fmt::format("{}; so this model takes only token ids", error.cause()));
  }
  return model;
}

}  // namespace rlxc::decoder
