#pragma once

#include <memory>

#include "runtime/base/json.h"

namespace rlxc {

// A regular expression as tokenizer.json writes them, in Oniguruma's dialect. Texts must be valid UTF-8.
class Pattern {
 public:
  struct Span {
    std::string_view text;
    bool matched;
  };

  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);
  static Pattern read(const JsonReader& pattern);

  // The matches and the gaps between them, in order. Only a match can be empty.
  std::vector<Span> cut(std::string_view text) const;
  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  Pattern(std::string_view source, uint32_t options);

  std::shared_ptr<void> code_;  // PCRE2's.
};

}  // namespace rlxc
