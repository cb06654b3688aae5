#pragma once

#include <functional>

#include "runtime/base/json.h"

namespace rlxc {

// Splits text into the words that no token crosses, spelled as the vocabulary spells them.
class PreTokenizer {
 public:
  using Words = std::vector<std::string>;
  using Step = std::function<void(const std::string& word, bool starts_text, Words& parts)>;

  explicit PreTokenizer(const JsonReader& pre_tokenizer);
  Words split(std::string_view text, bool starts_text) const;

 private:
  void add(const JsonReader& step);
  void add_byte_level(const JsonReader& step);
  void add_metaspace(const JsonReader& step);

  std::vector<Step> steps_;
};

}  // namespace rlxc
