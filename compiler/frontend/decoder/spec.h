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
  bool stays_floats = false;     // Whatever the options say.
  bool operator==(const MatrixForm&) const = default;
};

// How tensor parallelism deals out a matrix. Ranks that split its inputs add up their results.
struct Shard {
  enum class Side : uint8_t { Outputs, Inputs };
  enum class Features : uint8_t { Heads, GatedHeads, KvHeads, Intermediate };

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
  enum class Gain : uint8_t { Weight, OnePlusWeight, None };

  std::string name;
  OpKind op = OpKind::RmsNorm;  // A LayerNorm has a bias too.
  double epsilon = 0;
  Gain gain = Gain::Weight;
  bool operator==(const Norm&) const = default;
};

struct Rope {
  double theta = 0;
  int64_t size = 0;                 // It rotates so many of a head's first features.
  std::vector<float> factors = {};  // None, or what to divide each frequency by.
  double scale = 1;                 // Of the cosines and sines.
  // These replace `factors` in a sequence of more than `short_context` positions.
  std::vector<float> long_factors = {};
  int64_t short_context = 0;

  // One for each pair of features, rounded as transformers rounds.
  std::vector<float> frequencies(bool is_long = false) const;
  bool operator==(const Rope&) const = default;
};

struct Attention {
  int64_t heads = 0, kv_heads = 0, head_size = 0;
  // One for each, or one that gives all three side by side. With two, the keys' gives the values as well, and with a
  // `kv_layer` there is only the queries'.
  std::vector<Linear> qkv = {};
  Linear out = {};
  std::optional<Norm> q_norm = {}, k_norm = {}, v_norm = {};
  std::optional<Rope> rope = {};
  int64_t window = 0;                   // How many positions a query sees; 0 is all.
  double scale = 1, soft_cap = 0;       // Of the scores.
  std::string sinks = {};               // If set, the whole name of a tensor with one more score for each head.
  std::optional<size_t> kv_layer = {};  // An earlier one, whose keys and values it reads.
  bool is_gated = false;                // Each head's query is followed by a gate, whose sigmoid multiplies its result.

  std::vector<Linear*> linears();
  bool operator==(const Attention&) const = default;
};

// Along the tokens, with weights of [channels, taps] or [channels, 1, taps].
struct Convolution {
  std::string name;
  int64_t taps = 0;
  bool has_bias = false;
  bool operator==(const Convolution&) const = default;
};

// out(c * convolution(b * x)), where `in` gives b, c and x.
struct ShortConv {
  Linear in, out;
  Convolution convolution;

  std::vector<Linear*> linears() { return {&in, &out}; }
  bool operator==(const ShortConv&) const = default;
};

// A gated delta net: the delta rule over convolved queries, keys and values, and then a norm and a gate on each head.
struct DeltaNet {
  int64_t key_heads = 0, value_heads = 0, key_size = 0, value_size = 0;
  Linear qkv = {}, gate = {}, rate = {}, decay = {}, out = {};
  Convolution convolution = {};
  OpKind activation = OpKind::Silu;
  // Whole names. The decay is exp(-exp(scale) * softplus(decay + bias)).
  std::string decay_bias = {}, decay_scale = {};
  Norm norm = {};
  // GGUF stores -exp(scale), and deals the value heads out to the key heads in turn, where transformers keeps those of
  // a key head together.
  bool has_gguf_form = false;

  std::vector<Linear*> linears() { return {&qkv, &gate, &rate, &decay, &out}; }
  bool operator==(const DeltaNet&) const = default;
};

struct Mlp {
  int64_t intermediate_size = 0;
  OpKind activation = OpKind::Silu;
  std::optional<Linear> gate = {};
  Linear up = {}, down = {};

  std::vector<Linear*> linears();
  bool operator==(const Mlp&) const = default;
};

// A matrix for each expert. They lie in one tensor, or else `weight` has a * in place of an expert's number.
struct ExpertLinear {
  enum class Part : uint8_t { Whole, FirstHalf, SecondHalf, Even, Odd };  // Of the outputs that are stored.

  std::string weight = {}, bias = {};  // Whole names. The second may be empty.
  int64_t in = 0, out = 0;
  Part part = Part::Whole;
  bool is_transposed = false;

  int64_t stored_outputs() const { return part == Part::Whole ? out : 2 * out; }
  bool is_one_by_one() const { return weight.find('*') != std::string::npos; }
  std::string weight_of(int64_t expert) const;
  std::string source() const;  // A name for its nodes.
  bool operator==(const ExpertLinear&) const = default;
};

// A mixture of gated MLPs. A token takes those with its router's highest logits, weighted by their softmax.
struct Experts {
  // In place of the activation: g * sigmoid(slope * g) * (u + 1), with the gate g at most `limit`, and u within it.
  struct Clamp {
    double limit, slope;
    bool operator==(const Clamp&) const = default;
  };
  // The experts and the router read the layer's residual through norms of their own, beside the shared MLP.
  struct Branch {
    Norm norm, post_norm, shared_post_norm;
    std::string router_gain, scales;  // Whole names. The second has a factor for each expert's weight.
    bool operator==(const Branch&) const = default;
  };

  int64_t count = 0, chosen = 0;
  Linear router = {};
  bool normalizes = true;  // The softmax is over the chosen experts, and not over all.
  ExpertLinear gate = {}, up = {}, down = {};
  OpKind activation = OpKind::Silu;
  std::optional<Clamp> clamp = {};
  std::optional<Mlp> shared = {};          // Every token takes it too,
  std::optional<Linear> shared_gate = {};  // times the sigmoid of this.
  std::optional<Branch> branch = {};

  std::vector<Linear*> linears() { return shared ? shared->linears() : std::vector<Linear*>(); }
  bool operator==(const Experts&) const = default;
};

// Each token has a small embedding for each layer: the mean, times the root of 2, of a row of a table and of a normed
// projection of its usual embedding.
struct LayerEmbeddings {
  std::string table;
  int64_t vocab_size = 0, size = 0;
  Linear projection = {};
  Norm norm = {};
  bool operator==(const LayerEmbeddings&) const = default;
};

// x += norm(out(activation(gate(x)) * the layer's embedding))
struct EmbeddingGate {
  OpKind activation;
  Linear gate, out;
  Norm norm;
  bool operator==(const EmbeddingGate&) const = default;
};

// x += mixer_post_norm(mixer(mixer_norm(x))), and then the same with the feed-forward block.
struct Layer {
  std::string prefix;  // Of its names, and of those of its state.
  Norm mixer_norm, ffn_norm;
  std::variant<Attention, ShortConv, DeltaNet> mixer;
  std::variant<Mlp, Experts> ffn;
  std::optional<Norm> mixer_post_norm = {}, ffn_post_norm = {};
  std::optional<EmbeddingGate> embedding_gate = {};
  std::string scale = {};  // If set, the whole name of a number that multiplies its result.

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
  double embedding_scale = 1, residual_scale = 1;  // The second multiplies what each block adds.
  double logit_scale = 1, logit_soft_cap = 0;
  std::optional<LayerEmbeddings> layer_embeddings = {};
  std::optional<Part> part = {};
  bool operator==(const ModelSpec&) const = default;
};

}  // namespace rlxc::decoder
