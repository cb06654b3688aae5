#include "compiler/frontend/decoder/build_graph.h"

#include <array>

#include "compiler/graph/build.h"

namespace rlxc::decoder {
namespace {

class Transformer {
 public:
  Transformer(const Description& model, const Options& options)
      : model_(model), spec_(model.spec), w_(model.checkpoint, spec_.context, options) {}

  Graph build() {
    const std::string table = spec_.embedding + ".weight";
    const Tensor embedding = spec_.is_tied ? w_.shared_matrix(table, spec_.hidden_size, spec_.vocab_size)
                                           : w_.matrix(table, spec_.hidden_size, spec_.vocab_size);
    Tensor x = embed(embedding);
    if (spec_.has_learned_positions) x = x + w_.embed_positions(spec_.positions + ".weight", spec_.hidden_size);
    for (const Layer& layer : spec_.layers) {  // What layers share comes ahead of them all.
      const auto* mixer = std::get_if<Attention>(&layer.mixer);
      if (mixer && mixer->rope) w_.rotation(*mixer->rope);
    }

    for (const Layer& layer : spec_.layers) {
      prefix_ = layer.prefix;
      x = x + std::visit([&](const auto& mixer) { return apply(mixer, apply(layer.mixer_norm, x)); }, layer.mixer);
      x = x + std::visit([&](const auto& ffn) { return apply(ffn, apply(layer.ffn_norm, x)); }, layer.ffn);
    }

    x = apply(spec_.final_norm, w_.wanted_positions(x));
    w_.graph.source = spec_.head;
    const Tensor logits =
        matmul(x, spec_.is_tied ? embedding : w_.matrix(spec_.head + ".weight", spec_.hidden_size, spec_.vocab_size));
    w_.refuse_unused_tensors();
    return w_.finish(spec_.part ? join_logits(logits) : logits, model_.sidecars);
  }

 private:
  Tensor among_ranks(OpKind collective, Tensor x) const {
    return rlxc::collective(collective, x, {.ranks = spec_.part->ranks});
  }

  Tensor embed(Tensor matrix) {
    if (!spec_.part) return w_.embed_tokens(matrix);
    const auto [ranks, first_token, vocab_size] = *spec_.part;
    return among_ranks(OpKind::AllReduce, w_.embed_some_tokens(matrix, first_token, vocab_size));
  }

  Tensor join_logits(Tensor own) const {
    const Tensor by_rank = move_axis(among_ranks(OpKind::AllGather, own), 0, 2);
    const Tensor padded = reshape(by_rank, own.shape().with(2, own.shape()[2] * spec_.part->ranks));
    return slice(padded, 2, 0, spec_.part->whole_vocab_size);
  }

  Tensor apply(const Norm& norm, Tensor x) {
    const int64_t size = x.shape()[-1].offset();
    const Tensor gain = w_.vector(norm.name + ".weight", size), y = normalize(norm.op, x, norm.epsilon) * gain;
    return norm.op == OpKind::LayerNorm ? y + w_.vector(norm.name + ".bias", size) : y;
  }

  Tensor apply(const Linear& linear, Tensor x) {
    Tensor y = matmul(x, w_.matrix(linear.name + ".weight", linear.in, linear.out, linear.form));
    if (spec_.part && linear.shard.side == Shard::Side::Inputs) y = among_ranks(OpKind::AllReduce, y);
    return linear.has_bias ? y + w_.vector(linear.name + ".bias", linear.out, linear.form) : y;
  }

  std::array<Tensor, 3> project(const Attention& mixer, Tensor x) {
    if (mixer.qkv.size() == 3) return {apply(mixer.qkv[0], x), apply(mixer.qkv[1], x), apply(mixer.qkv[2], x)};
    const int64_t q_size = mixer.heads * mixer.head_size, kv_size = mixer.kv_heads * mixer.head_size;
    const Tensor fused = apply(mixer.qkv.at(0), x);
    return {slice(fused, 2, 0, q_size), slice(fused, 2, q_size, kv_size), slice(fused, 2, q_size + kv_size, kv_size)};
  }

  Tensor rotated_heads(Tensor x, int64_t heads, const std::optional<Norm>& norm, const std::optional<Rope>& rope) {
    x = Writer::split_heads(x, heads);
    if (norm) x = apply(*norm, x);
    w_.graph.source = prefix_ + "rope";
    if (!rope) return x;
    const auto [cos, sin] = w_.rotation(*rope);
    return make(OpKind::Rope, {x, cos, sin});
  }

  Tensor apply(const Attention& mixer, Tensor x) {
    const auto [q, k, v] = project(mixer, x);
    const Tensor queries = rotated_heads(q, mixer.heads, mixer.q_norm, mixer.rope);
    const Tensor keys = rotated_heads(k, mixer.kv_heads, mixer.k_norm, mixer.rope);
    const Tensor values = Writer::split_heads(v, mixer.kv_heads);
    return apply(mixer.out, Writer::join_heads(w_.attend(prefix_ + "attention", queries, keys, values, mixer.window)));
  }

  Tensor apply(const Mlp& mlp, Tensor x) {
    Tensor y = make(mlp.activation, {apply(mlp.gate ? *mlp.gate : mlp.up, x)});
    if (mlp.gate) y = y * apply(mlp.up, x);
    return apply(mlp.down, y);
  }

  const Description& model_;
  const ModelSpec& spec_;
  Writer w_;
  std::string prefix_;  // Of the layer that is being built.
};

}  // namespace

Graph build_graph(const Description& model, const Options& options) { return Transformer(model, options).build(); }

}  // namespace rlxc::decoder
