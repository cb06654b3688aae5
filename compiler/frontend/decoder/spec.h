#pragma once

// What a decoder computes, layer by layer, and from which tensors. A name is a tensor's without ".weight" or ".bias".

#include <optional>
#include <variant>

#include "compiler/graph/ops.h"

namespace rlxc::decoder {

// How a matrix lies in its file, where that is not as [out, in].
struct MatrixForm {
  bool is_transposed = false;
  int64_t paired_head_size = 0;  // If not 0, each head's rows come in the pairs that rope rotates.
  bool operator==(const MatrixForm&) const = default;
};

// How tensor parallelism deals out a matrix. Ranks that split its inputs add up their results.
struct Shard {
  enum class Side : uint8_t { Outputs, Inputs };
  enum class Features : uint8_t { Heads, KvHeads, Intermediate };

  Side side = Side::Outputs;
  std::vector<Features> sections = {};  // What lies along that side, in order. With none, each rank has it all.
  bool operator==(const Shard&) const = default;
};

struct Linear {
  std::string name;
  int64_t in = 0, out = 0;
  bool has_bias = false;
  MatrixForm form = {};
  Shard shard = {};
  bool operator==(const Linear&) const = default;
};

struct Norm {
  std::string name;
  OpKind op = OpKind::RmsNorm;  // A LayerNorm has a bias too.
  double epsilon = 0;
  bool operator==(const Norm&) const = default;
};

struct Rope {
  double theta = 0;
  int64_t head_size = 0;
  std::vector<float> factors = {};  // None, or what to divide each frequency by.

  std::vector<float> frequencies() const;  // One for each pair of a head's features, rounded as transformers rounds.
  bool operator==(const Rope&) const = default;
};

struct Attention {
  int64_t heads = 0, kv_heads = 0, head_size = 0;
  std::vector<Linear> qkv = {};  // One for each, or one that gives all three side by side.
  Linear out = {};
  std::optional<Norm> q_norm = {}, k_norm = {};
  std::optional<Rope> rope = {};
  int64_t window = 0;  // How many positions a query sees; 0 is all.

  std::vector<Linear*> linears();
  bool operator==(const Attention&) const = default;
};

struct Mlp {
  int64_t intermediate_size = 0;
  OpKind activation = OpKind::Silu;
  std::optional<Linear> gate = {};
  Linear up = {}, down = {};

  std::vector<Linear*> linears();
  bool operator==(const Mlp&) const = default;
};

// x += mixer(mixer_norm(x)), and then x += ffn(ffn_norm(x)).
struct Layer {
  std::string prefix;  // Of its names, and of those of its state.
  Norm mixer_norm, ffn_norm;
  std::variant<Attention> mixer;
  std::variant<Mlp> ffn;

  std::vector<Linear*> linears();
  bool operator==(const Layer&) const = default;
};

struct ModelSpec {
  // One rank's place in a model, where the sizes of the spec are those of its part.
  struct Part {
    int64_t ranks, first_token, whole_vocab_size;
    bool operator==(const Part&) const = default;
  };

  int64_t vocab_size = 0, hidden_size = 0, context = 0;
  std::string embedding = {}, positions = {}, head = {};
  bool has_learned_positions = false;
  bool is_tied = false;  // Whether the embedding serves as the head.
  std::vector<Layer> layers = {};
  Norm final_norm = {};
  std::optional<Part> part = {};
  bool operator==(const ModelSpec&) const = default;
};

}  // namespace rlxc::decoder
