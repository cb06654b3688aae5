#pragma once

// CK IR v2, in which C-Kernel-Engine describes a Llama-style decoder: named buffers, and a list of kernel calls that
// bind their arguments to those. Each enumeration is in the order of the names that follow it.

#include <array>
#include <optional>

#include "compiler/frontend/decoder/families/parts.h"

namespace rlxc::ck {

enum class Mode : uint8_t { Prefill, Decode, Backward };
constexpr auto kModeNames = std::to_array<std::string_view>({"prefill", "decode", "backward"});

enum class Dimension : uint8_t {
  Tokens,
  Embed,
  AlignedEmbed,
  Head,
  AlignedHead,
  Heads,
  KvHeads,
  AlignedContext,
  Intermediate,
  AlignedIntermediate,
  Vocabulary
};
constexpr auto kDimensionNames =
    std::to_array<std::string_view>({"tokens", "embed", "aligned_embed", "head_dim", "aligned_head", "num_heads",
                                     "num_kv_heads", "aligned_ctx", "intermediate", "aligned_intermediate", "vocab"});

enum class Scope : uint8_t { Global, Layer };
constexpr auto kScopeNames = std::to_array<std::string_view>({"global", "layer"});

enum class Role : uint8_t { Input, Output, Activation, Weight, Scratch, Grad };
constexpr auto kRoleNames =
    std::to_array<std::string_view>({"input", "output", "activation", "weight", "scratch", "grad"});

enum class Element : uint8_t { Fp32, Bf16, Fp16, Q40, Q80, Q4K, Q6K };
constexpr auto kElementNames =
    std::to_array<std::string_view>({"fp32", "bf16", "fp16", "q4_0", "q8_0", "q4_k", "q6_k"});

enum class Condition : uint8_t { Rope, NoRope, HasPositions, Training };
constexpr auto kConditionNames =
    std::to_array<std::string_view>({"rope_theta", "rope_disabled", "has_pos_emb", "training_enabled"});

template <class Enum, size_t N>
std::string_view name_in(const std::array<std::string_view, N>& names, Enum value) {
  return names.at(static_cast<size_t>(value));
}

std::optional<DType> float_type(Element element);  // None for the block formats.

struct Config {
  int64_t layers = 0, hidden_size = 0, intermediate_size = 0, heads = 0, kv_heads = 0, vocab_size = 0, context = 0;
  float epsilon = 0, theta = 0;

  int64_t head_size() const { return hidden_size / heads; }
  bool has_rope() const { return theta > 0; }
  decoder::Sizes sizes() const;
  std::optional<decoder::Rope> rope() const;
  void check() const;
};

// Only `has_positions` changes what a file does. It is an alias that ties the embeddings.
struct Meta {
  bool has_positions = true;
  std::optional<bool> is_tied = {}, is_qkv_fused = {}, is_gated = {};
};

struct Lowering {
  Mode mode;
  int64_t tokens, context;
};

struct Axis {
  Dimension dimension;
  int64_t times = 1, over = 1;
};
using Axes = std::vector<Axis>;

struct Buffer {
  std::string name;
  Scope scope = Scope::Global;
  Role role = Role::Activation;
  Axes shape = {};
  std::optional<Condition> condition = {};
  bool is_optional = false;
  Element element = Element::Fp32;
  std::optional<size_t> alias_of = {};  // An earlier buffer.
};

struct Binding {
  std::string argument;
  size_t buffer;
};

constexpr std::string_view kIfRope = "rope_theta>0";

struct Node {
  int64_t layer = 0;
  std::string op, kernel;
  std::vector<Binding> bindings = {};
  std::optional<std::string> condition = {};
  Element element = Element::Fp32;
  int64_t flags = 0;

  bool runs_in(Mode mode) const;  // Throws if the condition is unknown.
  std::string label(size_t position) const;
};

struct File {
  Config config;
  Meta meta = {};
  std::optional<Lowering> lowering = {};
  std::vector<Buffer> buffers = {};
  std::vector<Node> nodes = {};

  std::optional<size_t> find_buffer(std::string_view name) const;
  int64_t context() const { return lowering ? lowering->context : config.context; }
  int64_t value(Dimension dimension) const;
  Ints extents(const Axes& shape) const;
  int64_t bytes(const Buffer& buffer) const;  // Throws if it is too large.
  bool is_enabled(const Buffer& buffer) const;
};

}  // namespace rlxc::ck
