#pragma once

#include "compiler/frontend/decoder/checkpoint.h"

namespace rlxc::decoder {

constexpr int64_t kMostLayers = 4096, kMostHeadSize = 1024;

// What a kind of file calls each tensor, without ".weight" or ".bias". Those after `layer` follow it and its number.
struct Names {
  std::string embedding, positions, final_norm, head, layer;
  std::string attention_norm, query, key, value, query_key_value, query_norm, key_norm, attention_out;
  std::string mlp_norm, gate, up, down;
};

// A decoder-only transformer, whatever file it came from.
struct Description {
  int64_t layers = 0, width = 0, hidden = 0, vocabulary = 0, context = 0;
  int64_t heads = 0, kv_heads = 0, head_size = 0;

  OpKind norm = OpKind::RmsNorm;  // A LayerNorm has a bias too.
  double epsilon = 0;
  OpKind activation = OpKind::Silu;
  bool is_gated = true, is_tied = false;
  bool has_qkv_bias = false, has_out_bias = false, has_mlp_bias = false, has_qk_norm = false;

  double theta = 0;                 // Rope's. With 0, positions are learned.
  std::vector<float> rope_factors;  // None, or what to divide each frequency by.
  Ints windows;                     // None, or how many positions each layer sees; 0 is all.

  Names names;
  bool is_qkv_fused = false;
  bool are_layers_transposed = false;  // Their matrices are [in, out].
  bool are_pairs_adjacent = false;     // The rows of a head that rope turns together, otherwise half a head apart.

  // If it is one rank's part of a model, and the sizes above are the part's.
  struct Part {
    int64_t ranks, first_token, whole_vocabulary;
  };
  std::optional<Part> part;

  Checkpoint checkpoint;
  Ints stop_tokens;
  Blob tokenizer;  // As tokenizer.json, if there is one.

  void check_sizes() const;
};

// One for each pair of a head's features, rounded as transformers rounds them.
std::vector<float> rope_frequencies(double theta, int64_t head_size);

using Warn = std::function<void(const std::string&)>;

class Settings;

Description describe_config(const Settings& config);  // From config.json alone, so without tensors.
Description describe_folder(const std::string& folder);
// A .safetensors file, or a folder of them, with Llama's names and what lies beside it. Its sizes are left at 0.
Description describe_tensors(const std::string& path);
Description describe_gguf(const std::string& path, const Warn& warn);

}  // namespace rlxc::decoder
