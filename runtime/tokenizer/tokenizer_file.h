#pragma once

#include "runtime/tokenizer/setting.h"

namespace rlxc {

// Many short strings in one block. Views of them survive a move of the list.
class PackedStrings {
 public:
  void push_back(std::string_view text) {
    bytes_.insert(bytes_.end(), text.begin(), text.end());
    starts_.push_back(bytes_.size());
  }
  size_t size() const { return starts_.size() - 1; }
  std::string_view operator[](size_t i) const { return {bytes_.data() + starts_[i], starts_[i + 1] - starts_[i]}; }

 private:
  std::vector<char> bytes_;
  std::vector<uint32_t> starts_{0};
};

// A parsed tokenizer.json. `model.vocab` and `model.merges` stay out of the tree, where they would take ten times the
// size of the file.
struct TokenizerFile {
  explicit TokenizerFile(std::string_view json);
  Setting root() const { return {tree, ""}; }

  JsonNode tree;
  PackedStrings tokens;
  std::vector<int32_t> ids;  // One for each token.
  PackedStrings merges;      // The left half of each, then its right half.
};

}  // namespace rlxc
