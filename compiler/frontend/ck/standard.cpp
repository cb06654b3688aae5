#include "compiler/frontend/ck/standard.h"

#include <algorithm>
#include <set>
#include <sstream>

namespace rlxc::ck {
namespace {

std::vector<std::string> words_of(const std::string& text) {
  std::vector<std::string> words;
  std::istringstream stream(text);
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

std::vector<Buffer> list_buffers() {
  using enum Role;
  using enum Dimension;
  const Axis t{Tokens}, e{AlignedEmbed}, d{AlignedHead}, h{Heads}, k{KvHeads}, c{AlignedContext}, v{Vocabulary};
  const Axis i{AlignedIntermediate}, two_i{AlignedIntermediate, 2}, half_d{Head, 1, 2};

  std::vector<Buffer> buffers;
  Scope scope = Scope::Global;
  const auto add = [&](const char* names, Role role, const Axes& shape, std::optional<Condition> condition = {}) {
    for (const std::string& name : words_of(names)) {
      const bool is_optional = scope == Scope::Layer && name.ends_with("_rstd");
      buffers.push_back({name, scope, role, shape, condition, is_optional});
    }
  };
  const auto add_gradients = [&](const char* names) {
    for (const std::string& name : words_of(names)) {
      const std::string twin = name == "final_input" ? "final_output" : name;
      buffers.push_back({"d_" + name, scope, Grad, std::ranges::find(buffers, twin, &Buffer::name)->shape});
    }
  };

  add("token_emb", Weight, {v, e});
  add("pos_emb", Weight, {t, e}, Condition::HasPositions);
  add("embedded_input", Activation, {t, e});
  add("rope_cos_cache rope_sin_cache", Activation, {t, half_d}, Condition::Rope);
  add("final_ln_weight final_ln_bias", Weight, {e});
  add("final_ln_mean final_ln_rstd", Activation, {t});
  add("final_output", Activation, {t, e});
  add("lm_head_weight", Weight, {v, e});
  add("logits", Activation, {t, v});
  add_gradients("token_emb pos_emb final_output final_input final_ln_weight logits");

  scope = Scope::Layer;
  add("input", Input, {t, e});
  add("ln1_gamma", Weight, {e});
  add("ln1_out", Output, {t, e});
  add("ln1_rstd", Activation, {t});
  add("wq", Weight, {h, d, e});
  add("bq", Weight, {h, d});
  add("wk", Weight, {k, d, e});
  add("bk", Weight, {k, d});
  add("wv", Weight, {k, d, e});
  add("bv", Weight, {k, d});
  add("q", Output, {h, t, d});
  add("k v", Output, {k, t, d});
  add("scores", Activation, {h, c, c}, Condition::Training);
  add("attn_out", Output, {h, t, d});
  add("wo", Weight, {h, e, d});
  add("bo", Weight, {e});
  add("proj_tmp", Output, {t, e});
  add("proj_scratch", Scratch, {t, e});
  add("residual1", Output, {t, e});
  add("ln2_gamma", Weight, {e});
  add("ln2_out", Output, {t, e});
  add("ln2_rstd", Activation, {t});
  add("w1", Weight, {two_i, e});
  add("b1", Weight, {two_i});
  add("fc1_out", Output, {t, two_i});
  add("swiglu_out", Output, {t, i});
  add("w2", Weight, {e, i});
  add("b2", Weight, {e});
  add("mlp_out output", Output, {t, e});
  add_gradients(
      "output residual1 mlp_out swiglu_out w2 b2 fc1_out ln2_out w1 b1 ln2_gamma input proj_tmp attn_out wo bo q k v "
      "scores ln1_out wq bq wk bk wv bv ln1_gamma");
  return buffers;
}

const std::vector<Buffer>& standard_buffers() {
  static const std::vector<Buffer> buffers = list_buffers();
  return buffers;
}

// A binding is `argument=buffer`, or one name for both.
struct NodeRow {
  const char *op, *kernel, *bindings;
};

constexpr auto kForwardLayer = std::to_array<NodeRow>({
    {"rmsnorm", "rmsnorm_forward", "input gamma=ln1_gamma out=ln1_out rstd=ln1_rstd"},
    {"qkv_project", "ck_qkv_project_head_major", "input=ln1_out wq bq wk bk wv bv q k v"},
    {"rope", "rope_forward_qk", "q k cos_cache=rope_cos_cache sin_cache=rope_sin_cache"},
    {"attention", "attention_forward_causal_head_major_gqa", "q k v scores attn_out"},
    {"attn_proj", "ck_attention_project_head_major", "attn_out wo bo proj_tmp proj_scratch"},
    {"residual_add", "ck_residual_add_token_major", "a=input b=proj_tmp out=residual1"},
    {"rmsnorm", "rmsnorm_forward", "input=residual1 gamma=ln2_gamma out=ln2_out rstd=ln2_rstd"},
    {"mlp_up", "gemm_blocked_serial", "input=ln2_out w1 b1 fc1_out"},
    {"swiglu", "swiglu_forward", "fc1_out swiglu_out"},
    {"mlp_down", "gemm_blocked_serial", "swiglu_out w2 b2 mlp_out"},
    {"residual_add", "ck_residual_add_token_major", "a=residual1 b=mlp_out out=output"},
});

constexpr auto kBackwardLayer = std::to_array<NodeRow>({
    {"residual_add", "ck_residual_add_backward", "d_out=d_output d_a=d_residual1 d_b=d_mlp_out"},
    {"mlp_down", "fc2_backward_kernel", "d_out=d_mlp_out swiglu_out w2 d_input=d_swiglu_out d_w2 d_b2"},
    {"swiglu", "swiglu_backward", "fc1_out d_out=d_swiglu_out d_input=d_fc1_out"},
    {"mlp_up", "fc1_backward_kernel", "d_out=d_fc1_out input=ln2_out w1 d_input=d_ln2_out d_w1 d_b1"},
    {"rmsnorm", "rmsnorm_backward",
     "d_out=d_ln2_out input=residual1 gamma=ln2_gamma rstd=ln2_rstd d_input=d_residual1 d_gamma=d_ln2_gamma"},
    {"residual_add", "ck_residual_add_backward", "d_out=d_residual1 d_a=d_input d_b=d_proj_tmp"},
    {"attn_proj", "ck_attention_project_head_major_backward", "d_out=d_proj_tmp attn_out wo d_attn_out d_wo d_bo"},
    {"attention", "attention_backward_causal_head_major_gqa", "d_out=d_attn_out q k v scores d_q d_k d_v d_scores"},
    {"rope", "rope_backward_qk", "d_q_out=d_q d_k_out=d_k d_q d_k cos_cache=rope_cos_cache sin_cache=rope_sin_cache"},
    {"qkv_project", "ck_qkv_project_head_major_backward",
     "d_q d_k d_v input=ln1_out wq wk wv d_input=d_ln1_out d_wq d_bq d_wk d_bk d_wv d_bv"},
    {"rmsnorm", "rmsnorm_backward", "d_out=d_ln1_out input gamma=ln1_gamma rstd=ln1_rstd d_input d_gamma=d_ln1_gamma"},
});

std::vector<Signature> list_signatures() {
  std::vector<Signature> signatures;
  for (const bool is_backward : {false, true}) {
    for (const NodeRow& row : is_backward ? kBackwardLayer : kForwardLayer) {
      signatures.push_back({row.op, row.kernel, is_backward});
      for (const std::string& binding : words_of(row.bindings)) {
        const size_t sign = binding.find('=');
        const std::string buffer = sign == std::string::npos ? binding : binding.substr(sign + 1);
        signatures.back().arguments.push_back({binding.substr(0, sign), find_standard_buffer(buffer)});
      }
    }
  }
  return signatures;
}

const std::vector<Signature>& signatures() {
  static const std::vector<Signature> signatures = list_signatures();
  return signatures;
}

}  // namespace

const Buffer* find_standard_buffer(std::string_view name) {
  const auto found = std::ranges::find(standard_buffers(), name, &Buffer::name);
  return found == standard_buffers().end() ? nullptr : &*found;
}

const Signature::Argument& Signature::argument(std::string_view name) const {
  const auto found = std::ranges::find(arguments, name, &Argument::name);
  if (found != arguments.end()) return *found;
  throw Error("{} has no argument {}", kernel, quote(name))
      .fix("use one of {}", join(arguments, ", ", [](const Argument& each) { return each.name; }));
}

const Signature& signature_of(const Node& node) {
  std::set<std::string> ops, kernels;
  for (const Signature& signature : signatures()) {
    if (signature.op == node.op && signature.kernel == node.kernel) return signature;
    if (signature.op == node.op) kernels.insert(signature.kernel);
    ops.insert(signature.op);
  }
  if (kernels.empty()) throw Error("the op {} is unknown", quote(node.op)).fix("use one of {}", join(ops));
  throw Error("{} has no kernel {}", node.op, quote(node.kernel)).fix("use {}", join(kernels, " or "));
}

File standard_file(const Config& config, const Meta& meta, bool is_backward) {
  config.check();
  File file{.config = config, .meta = meta, .buffers = standard_buffers()};
  const auto position = [](const Buffer* standard) -> size_t { return standard - standard_buffers().data(); };
  if (meta.is_tied.value_or(true)) {
    file.buffers[position(find_standard_buffer("lm_head_weight"))].alias_of = file.find_buffer("token_emb");
  }
  for (const Buffer& buffer : file.buffers) file.bytes(buffer);

  for (int64_t layer = 0; layer < config.layers; ++layer) {
    for (const Signature& signature : signatures()) {
      if (signature.is_backward != is_backward) continue;
      Node node{layer, signature.op, signature.kernel};
      if (node.op == "rope") node.condition = kIfRope;
      for (const auto& [name, standard] : signature.arguments) node.bindings.push_back({name, position(standard)});
      file.nodes.push_back(std::move(node));
    }
  }
  return file;
}

}  // namespace rlxc::ck
