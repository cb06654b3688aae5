#include "compiler/frontend/decoder/build_graph.h"

#include <array>

#include "compiler/graph/build.h"

namespace rlxc::decoder {
namespace {

class Transformer {
 public:
  Transformer(const Description& model, const Options& options)
      : model_(model), names_(model.names), w_(model.checkpoint, model.context, options) {}

  Graph build() {
    const std::string table = names_.embedding + ".weight";
    const Tensor embedding = model_.is_tied ? w_.shared_matrix(table, model_.width, model_.vocabulary)
                                            : w_.matrix(table, model_.width, model_.vocabulary);
    Tensor x = embed(embedding);
    if (model_.theta == 0) {
      x = x + w_.embed_positions(names_.positions + ".weight", model_.width);
    } else {
      std::vector<float> frequencies = rope_frequencies(model_.theta, model_.head_size);
      for (size_t i = 0; i < model_.rope_factors.size(); ++i) frequencies[i] /= model_.rope_factors[i];
      rotation_ = w_.rotation(frequencies);
    }

    for (int64_t layer = 0; layer < model_.layers; ++layer) {
      layer_ = fmt::format("{}{}.", names_.layer, layer);
      x = x + attention(norm(x, layer_ + names_.attention_norm), model_.windows.empty() ? 0 : model_.windows[layer]);
      x = x + mlp(norm(x, layer_ + names_.mlp_norm));
    }

    x = norm(w_.wanted_positions(x), names_.final_norm);
    w_.graph.source = names_.head;
    const Tensor logits =
        matmul(x, model_.is_tied ? embedding : w_.matrix(names_.head + ".weight", model_.width, model_.vocabulary));
    w_.refuse_unused_tensors();
    return w_.finish(model_.part ? join_logits(logits) : logits, model_.stop_tokens, model_.tokenizer);
  }

 private:
  Tensor among_ranks(OpKind collective, Tensor x) const {
    return rlxc::collective(collective, x, {.ranks = model_.part->ranks});
  }

  Tensor embed(Tensor matrix) {
    if (!model_.part) return w_.embed_tokens(matrix);
    const auto [ranks, first_token, vocabulary] = *model_.part;
    return among_ranks(OpKind::AllReduce, w_.embed_some_tokens(matrix, first_token, vocabulary));
  }

  Tensor join_logits(Tensor own) const {
    const Tensor by_rank = move_axis(among_ranks(OpKind::AllGather, own), 0, 2);
    const Tensor padded = reshape(by_rank, own.shape().with(2, own.shape()[2] * model_.part->ranks));
    return slice(padded, 2, 0, model_.part->whole_vocabulary);
  }

  Tensor norm(Tensor x, const std::string& name) {
    const int64_t size = x.shape()[-1].offset();
    const Tensor gain = w_.vector(name + ".weight", size), y = normalize(model_.norm, x, model_.epsilon) * gain;
    return model_.norm == OpKind::LayerNorm ? y + w_.vector(name + ".bias", size) : y;
  }

  Tensor linear(Tensor x, const std::string& name, int64_t size, bool has_bias, bool is_turned = false) {
    const MatrixForm form{model_.are_layers_transposed, is_turned && model_.are_pairs_adjacent ? model_.head_size : 0};
    const Tensor y = matmul(x, w_.matrix(layer_ + name + ".weight", x.shape()[-1].offset(), size, form));
    return has_bias ? y + w_.vector(layer_ + name + ".bias", size, form) : y;
  }

  // A linear layer back to the model's width. Where each rank has only some of its terms, they add up their sums.
  Tensor narrow(Tensor x, const std::string& name, bool has_bias) {
    const Tensor sums = linear(x, name, model_.width, false);
    const Tensor y = model_.part ? among_ranks(OpKind::AllReduce, sums) : sums;
    return has_bias ? y + w_.vector(layer_ + name + ".bias", model_.width) : y;
  }

  std::array<Tensor, 3> project(Tensor x) {
    const int64_t all = model_.heads * model_.head_size, shared = model_.kv_heads * model_.head_size;
    const bool has_bias = model_.has_qkv_bias;
    if (!model_.is_qkv_fused) {
      return {linear(x, names_.query, all, has_bias, true), linear(x, names_.key, shared, has_bias, true),
              linear(x, names_.value, shared, has_bias)};
    }
    const Tensor fused = linear(x, names_.query_key_value, all + 2 * shared, has_bias);
    return {slice(fused, 2, 0, all), slice(fused, 2, all, shared), slice(fused, 2, all + shared, shared)};
  }

  Tensor turned_heads(Tensor x, int64_t heads, const std::string& norm_name) {
    x = Writer::split_heads(x, heads);
    if (model_.has_qk_norm) x = norm(x, layer_ + norm_name);
    w_.graph.source = layer_ + "rope";
    return rotation_.cos ? make(OpKind::Rope, {x, rotation_.cos, rotation_.sin}) : x;
  }

  Tensor attention(Tensor x, int64_t window) {
    const auto [q, k, v] = project(x);
    const Tensor queries = turned_heads(q, model_.heads, names_.query_norm);
    const Tensor keys = turned_heads(k, model_.kv_heads, names_.key_norm);
    const Tensor mixed =
        w_.attend(layer_ + "attention", queries, keys, Writer::split_heads(v, model_.kv_heads), window);
    return narrow(Writer::join_heads(mixed), names_.attention_out, model_.has_out_bias);
  }

  Tensor mlp(Tensor x) {
    const auto widened = [&](const std::string& name) { return linear(x, name, model_.hidden, model_.has_mlp_bias); };
    Tensor hidden = make(model_.activation, {widened(model_.is_gated ? names_.gate : names_.up)});
    if (model_.is_gated) hidden = hidden * widened(names_.up);
    return narrow(hidden, names_.down, model_.has_mlp_bias);
  }

  const Description& model_;
  const Names& names_;
  Writer w_;
  Writer::Rotation rotation_;
  std::string layer_;
};

}  // namespace

Graph build_graph(const Description& model, const Options& options) { return Transformer(model, options).build(); }

}  // namespace rlxc::decoder
