#pragma once

#include <span>

#include "runtime/base/json.h"

namespace rlxc {

// What a model's generation_config.json does to the logits before a token is chosen, as in transformers.
class LogitRules {
 public:
  LogitRules() = default;
  // A setting that is not implemented is an Error that names it.
  LogitRules(const JsonReader& settings, const Ints& stop_tokens, int64_t vocabulary);

  bool empty() const { return is_empty_; }

  // `tokens` is the prompt and then the `made` tokens so far. It allocates nothing.
  void apply(std::span<const int64_t> tokens, int64_t made, std::span<const float> logits,
             std::span<float> adjusted) const;

 private:
  bool is_empty_ = true;
  float repetition_penalty_ = 1;
  int64_t no_repeat_ngram_size_ = 0, min_length_ = 0, min_new_tokens_ = 0;
  std::vector<Ints> banned_;  // The last token of each may not follow the others.
  Ints banned_first_, stop_tokens_;
};

}  // namespace rlxc
