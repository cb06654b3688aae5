#pragma once

#include "compiler/frontend/decoder/weight_writer.h"

namespace rlxc::decoder {

struct Options {
  std::map<std::string, Range> ranges = {};  // Of `batch` and `tokens`.
  bool keeps_f32 = false;                    // In the cache, even if the weights are narrower.
  std::string quantize = {};                 // A format for the matrices of floats whose rows it fits.
  int ranks = 1, rank = 0;                   // For `part_for_rank`.
  bool has_cache = true;                     // Without one, a run takes whole sequences, and has gradients.
};

Shape batch_and_tokens(Graph& graph, const Options& options, int64_t context);  // Declares those two symbols.

// The parts from which a decoder's graph is put together. They give it the inputs and settings that the `Engine`
// expects. Activations are f32: [batch, tokens, features] or, for heads, [batch, heads, tokens, features].
class Writer : public WeightWriter {
 public:
  struct Rotation {
    Tensor cos, sin;
  };

  Writer(const Checkpoint& checkpoint, int64_t context, const Options& options);

  // Stored once, to look up and to multiply by.
  Tensor shared_matrix(const std::string& name, int64_t in, int64_t out);

  Tensor embed_tokens(Tensor matrix);
  // For a matrix of only the tokens from `first` on. Any other token gets zeros.
  Tensor embed_some_tokens(Tensor matrix, int64_t first, int64_t vocab_size);
  Tensor embed_positions(const std::string& name, int64_t hidden_size);
  Rotation rotation(const Rope& rope);  // Made once for each distinct rope.

  static Tensor last_tokens(Tensor x, int axis, const Dim& count);
  static Tensor split_heads(Tensor x, int64_t heads);
  static Tensor join_heads(Tensor x);

  // All that lasts from one run to the next is made by these, under the name that they are given.
  //
  // Adds keys or values to a cache. A query will see `window` positions up to its own or, with 0, all.
  void remember(const std::string& cache, AttentionInput which, Tensor rows, int64_t window = 0);
  // The queries may be those of only the run's last tokens.
  Tensor attend(const std::string& cache, Tensor queries, const AttentionAttrs& attrs, Tensor sinks = {});
  Tensor attend(const std::string& cache, Tensor queries, Tensor keys, Tensor values);  // Both, in the plainest way.
  Tensor causal_conv(const std::string& history, Tensor x, Tensor weights);
  Tensor delta_rule(const std::string& memory, const std::vector<Tensor>& inputs);  // Those ahead of its state.

  Tensor is_decode_step(int rank);  // For each sequence: whether the call adds one token to a cache that has some.
  Tensor wanted_positions(Tensor x) const;  // Those for which the caller wants logits.
  Graph finish(Tensor logits, const Blobs& sidecars = {});

 private:
  struct Cache {
    Tensor keys, values;  // With an axis along which the queries that share them broadcast.
    int64_t window = 0;
  };

  struct Pool {
    Tensor table;
    Dim count;
  };

  Dim asked_or(const std::string& symbol, int64_t most, const Dim& otherwise);
  Pool pages();
  Pool slots();
  static Tensor by_sequence(Tensor counts, int rank);
  Tensor carry(OpKind op, std::vector<Tensor> inputs, const std::string& name, const Shape& state);
  Tensor positions();
  Tensor frequencies(const Rope& rope, bool is_long);
  Dim ring_rows(int64_t window);
  Tensor append(const std::string& name, Tensor rows, int64_t window);

  int64_t context_;
  bool has_cache_;
  DType cache_type_ = DType::F32;
  Dim batch_, tokens_, asked_capacity_, capacity_, skipped_;
  Tensor ids_, position_;
  std::vector<std::pair<Rope, Rotation>> rotations_;
  std::map<std::string, Cache> caches_;
};

}  // namespace rlxc::decoder
