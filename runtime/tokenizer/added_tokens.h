#pragma once

#include <map>

#include "runtime/tokenizer/bpe.h"
#include "runtime/tokenizer/normalizer.h"

namespace rlxc {

// An added token, or else text that is not empty.
struct Stretch {
  std::optional<int32_t> token;
  std::string_view text;
};

// Tokens that are found in the text whole, before it is split into words: "<|im_start|>", "</s>".
class AddedTokens {
 public:
  AddedTokens(const JsonReader& tokens, const Bpe& model, const Normalizer& normalizer);

  std::vector<Stretch> split_raw(std::string_view text) const { return split(raw_, text); }
  std::vector<Stretch> split_normalized(std::string_view text) const { return split(normalized_, text); }

  // The model's spellings with these tokens among them. Special tokens are spelled as nothing.
  std::vector<std::string_view> respell(std::vector<std::string_view> spellings) const;

 private:
  struct Token {
    int32_t id;
    bool special, single_word, strips_left, strips_right;
  };
  using Table = std::map<std::string, Token, std::less<>>;

  static const Table::value_type* longest_prefix(const Table& table, std::string_view text);
  static std::vector<Stretch> split(const Table& table, std::string_view text);

  Table raw_, normalized_;
};

}  // namespace rlxc
