#pragma once

#include "runtime/generate/language_model.h"
#include "runtime/generate/sampler.h"
#include "runtime/session/context.h"
#include "runtime/tokenizer/text_stream.h"

namespace rlxc {

struct GenerationOptions : Sampling {
  int64_t max_tokens = 256;
  Ints stop_tokens = {};
  bool ignore_eos = false;  // Whether to go on past the model's own stop tokens.
};

// Continues one prompt, a token at a time, in a cache of its own. The model must outlive it.
class Generator {
 public:
  enum class End : uint8_t { None, Stop, Length, Context };

  // Valid until the next step.
  struct Step {
    int64_t token;
    std::string_view text;  // Whole characters. A stop token has none of its own.
    std::span<const float> logits;
  };

  // It allocates and records all that the steps will need.
  Generator(const LanguageModel& model, Ints prompt, const GenerationOptions& options);

  // The first step takes in the prompt. The last gives the stop token, if there was one.
  std::optional<Step> next();
  End end() const { return end_; }

 private:
  void point_at(std::span<int64_t> tokens, bool wants_logits);
  void for_chunks(const std::function<void()>& action);
  std::span<const float> run();

  const LanguageModel& model_;
  Ints prompt_, stop_tokens_;
  int64_t last_position_;  // At which `max_tokens` have been made.
  Context context_;
  Arrays inputs_;
  Sampler sampler_;
  std::optional<TextStream> stream_;
  std::string text_;
  int64_t position_ = 0, token_ = 0;
  End end_ = End::None;
};

}  // namespace rlxc
