#pragma once

#include <algorithm>

#include "runtime/generate/language_model.h"
#include "runtime/generate/stop_strings.h"
#include "runtime/tokenizer/text_stream.h"

namespace rlxc {

struct GenerationOptions : Sampling {
  int64_t max_tokens = 256;
  Ints stop_tokens = {};
  bool ignore_eos = false;  // Whether to go on past the model's own stop tokens.
  bool wants_logits = false;
  std::optional<uint64_t> seed = {};  // With none, each request draws anew.
  Penalties penalties = {};
  std::vector<std::string> stop_strings = {};   // The text ends before the first of them.
  std::optional<int64_t> logprobs = {};         // Asks for each token's, and for those of this many of the likeliest.
  std::shared_ptr<const Grammar> grammar = {};  // That the text must fit.
  bool shows_special = false;                   // Whether special tokens, other than stop tokens, have text.
  std::optional<Array> features = {};           // For an encoder that takes them. Then the prompt may be empty.
};

enum class Finish : uint8_t { None, Stop, Length, Context };

struct Logprob {
  int64_t token;
  float value;  // By the model's own logits, at temperature 1.
};

// It is valid until the next one.
struct NewToken {
  int64_t token;
  std::string_view text;              // Whole characters, and a NUL. A stop token has none of its own.
  std::span<const float> logits;      // If they were asked for. No rule has changed them.
  std::span<const Logprob> logprobs;  // If they were asked for: the token's, and then the likeliest.
};

// All that one request does with a model's logits: it chooses tokens, turns them into text, and knows when to end.
// Running the model is the caller's work. Without a grammar, only its first step allocates.
class Continuation {
 public:
  Continuation(const LanguageModel& model, Ints prompt, const GenerationOptions& options);  // Throws for bad ones.

  std::span<const int64_t> tokens() const { return tokens_; }  // The prompt, and then the new ones.
  int64_t prompt_size() const { return prompt_size_; }
  int64_t most_cached() const { return prompt_size_ + most_steps_ - 1; }  // The last token is never run.
  void settle_prompt(const Ints& prompt) { std::ranges::copy(prompt, tokens_.begin()); }  // It is as long as before.
  Finish finish() const { return finish_; }

  // If it is plain, a device's sampler can stand in for `pick`.
  bool is_plain() const { return is_plain_; }
  const Sampler& sampler() const { return sampler_; }
  Sampler& sampler() { return sampler_; }
  bool reports_logits() const { return wants_logits_ || !logprobs_.empty(); }

  int64_t pick(std::span<const float> logits);
  NewToken accept(int64_t token, std::span<const float> logits);  // Those may be empty unless it reports them.

 private:
  int64_t made() const { return std::ssize(tokens_) - prompt_size_; }
  void apply_grammar();
  void find_logprobs(int64_t token, std::span<const float> logits);

  const LanguageModel& model_;
  Ints tokens_, stop_tokens_;
  int64_t prompt_size_, max_tokens_, most_steps_ = 1;
  Sampler sampler_;
  LogitRules rules_;
  std::optional<Matcher> matcher_;
  std::vector<float> adjusted_;  // The logits after those two.
  std::vector<Logprob> logprobs_;
  bool wants_logits_, is_plain_;
  std::optional<TextStream> stream_;
  StopStrings stop_strings_;
  std::string piece_;
  Finish finish_ = Finish::None;
};

}  // namespace rlxc
