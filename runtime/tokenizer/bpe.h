#pragma once

#include <array>
#include <optional>

#include "runtime/tokenizer/tokenizer_file.h"

namespace rlxc {

// Byte-pair encoding: a word starts as characters, and neighbours merge in the order of the model's list.
class Bpe {
 public:
  explicit Bpe(TokenizerFile& file);  // Takes the file's tokens.

  void encode(std::string_view word, std::vector<int64_t>& ids) const;  // Appends.

  size_t size() const { return size_; }
  std::optional<int32_t> find(std::string_view token) const;
  std::vector<std::string_view> spellings() const;  // By id, and empty where there is none.

 private:
  struct Merge {
    uint64_t pair;
    int32_t rank, result;
  };

  size_t slot_of(std::string_view token) const;
  void read_merges(const PackedStrings& halves);
  int32_t require(std::string_view token) const;
  const Merge* find_merge(int32_t left, int32_t right) const;
  std::vector<int32_t> encode_characters(std::string_view word) const;

  PackedStrings tokens_;
  std::vector<int32_t> ids_;    // One for each token.
  std::vector<int32_t> slots_;  // Positions in `tokens_`, by hash. A std::unordered_map is far slower to load.
  size_t size_ = 0;
  std::vector<Merge> merges_;                         // Sorted by pair.
  std::array<std::optional<int32_t>, 256> byte_ids_;  // Only with `byte_fallback`.
  std::optional<int32_t> unknown_;
  bool fuse_unknown_ = false, ignore_merges_ = false;
};

}  // namespace rlxc
