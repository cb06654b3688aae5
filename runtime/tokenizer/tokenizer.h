#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rlxc {

class Detokenizer;

// A Hugging Face tokenizer with a BPE model. It never changes, so threads may share it.
class Tokenizer {
 public:
  // Keeps no reference to the text. A setting that is not implemented is an Error that names it.
  explicit Tokenizer(std::string_view tokenizer_json, std::string_view config_json = "{}");

  // About settings of the config that the tokenizer's own file overrules.
  const std::vector<std::string>& warnings() const { return warnings_; }

  // Special tokens in the text are matched, and those of the post-processor are added. The text must be UTF-8.
  std::vector<int64_t> encode(std::string_view text) const;

 private:
  friend class TextStream;
  struct Pipeline;

  std::shared_ptr<const Detokenizer> detokenizer() const;

  std::shared_ptr<const Pipeline> pipeline_;
  std::vector<std::string> warnings_;
};

}  // namespace rlxc
