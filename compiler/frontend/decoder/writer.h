#pragma once

#include <set>

#include "compiler/frontend/decoder/checkpoint.h"
#include "compiler/frontend/decoder/spec.h"

namespace rlxc::decoder {

struct Options {
  std::map<std::string, Range> ranges = {};  // Of `batch` and `tokens`.
  bool keeps_f32 = false;                    // In the cache, even if the weights are narrower.
  std::string quantize = {};                 // A format for the matrices of floats whose rows it fits.
  int ranks = 1, rank = 0;                   // For `part_for_rank`.
  bool has_cache = true;                     // Without one, a run takes whole sequences, and has gradients.
};

// The parts from which a decoder's graph is put together. They give it the inputs and settings that `Generator`
// expects. Activations are f32: [batch, tokens, features] or, for heads, [batch, heads, tokens, features].
class Writer {
 public:
  struct Rotation {
    Tensor cos, sin;
  };

  Writer(const Checkpoint& checkpoint, int64_t context, const Options& options);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  Tensor vector(const std::string& name, int64_t size, MatrixForm form = {});
  Tensor matrix(const std::string& name, int64_t in, int64_t out, MatrixForm form = {});  // As [in, out].
  // Stored once, to look up and to multiply by.
  Tensor shared_matrix(const std::string& name, int64_t in, int64_t out);

  Tensor embed_tokens(Tensor matrix);
  // For a matrix of only the tokens from `first` on. Any other token gets zeros.
  Tensor embed_some_tokens(Tensor matrix, int64_t first, int64_t vocab_size);
  Tensor embed_positions(const std::string& name, int64_t hidden_size);
  Rotation rotation(const Rope& rope);  // Made once for each distinct rope.

  static Tensor split_heads(Tensor x, int64_t heads);
  static Tensor join_heads(Tensor x);

  // Adds the keys and values to the cache of that name. A query sees `window` positions up to its own or, with 0, all.
  Tensor attend(const std::string& cache, Tensor queries, Tensor keys, Tensor values, int64_t window = 0);

  Tensor is_decode_step();                  // Whether the call adds one token to a cache that has some.
  Tensor wanted_positions(Tensor x) const;  // Those for which the caller wants logits.
  Graph finish(Tensor logits, const Blobs& sidecars = {});

  void refuse_unused_tensors() const;

  Graph graph;

 private:
  const StoredTensor& take(const std::string& name, const Ints& shape);
  Tensor positions();
  Tensor append(const std::string& name, Tensor rows);

  const Checkpoint& checkpoint_;
  const QuantizedFormat* quantize_ = nullptr;
  int64_t context_;
  bool has_cache_;
  DType cache_type_ = DType::F32;
  Dim tokens_, capacity_, skipped_;
  Tensor ids_, position_;
  std::set<std::string> used_;
  std::vector<std::pair<Rope, Rotation>> rotations_;
};

}  // namespace rlxc::decoder
