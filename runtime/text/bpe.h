#pragma once

#include <array>
#include <optional>
#include <unordered_map>

#include "runtime/text/tokenizer_file.h"

namespace rlxc {

// Byte-pair encoding: a word starts as characters, and neighbours merge in the order of the model's list.
class Bpe {
 public:
  explicit Bpe(TokenizerFile& file);  // Takes the file's tokens.
  Bpe(const Bpe&) = delete;

  void encode(std::string_view word, std::vector<int64_t>& ids) const;  // Appends.

  size_t size() const { return ids_.size(); }
  std::optional<int32_t> find(std::string_view token) const;
  std::vector<std::string_view> spellings() const;  // By id, and empty where there is none.

 private:
  struct Merge {
    uint64_t pair;
    int32_t rank, result;
  };

  void read_merges(const PackedStrings& halves);
  int32_t require(std::string_view token) const;
  const Merge* find_merge(int32_t left, int32_t right) const;
  std::vector<int32_t> encode_characters(std::string_view word) const;

  PackedStrings tokens_;
  std::unordered_map<std::string_view, int32_t> ids_;
  std::vector<Merge> merges_;                         // Sorted by pair.
  std::array<std::optional<int32_t>, 256> byte_ids_;  // Only with `byte_fallback`.
  std::optional<int32_t> unknown_;
  bool fuse_unknown_ = false, ignore_merges_ = false;
};

}  // namespace rlxc
