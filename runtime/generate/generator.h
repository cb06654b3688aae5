#pragma once

#include "runtime/generate/continuation.h"
#include "runtime/generate/source.h"
#include "runtime/session/context.h"

namespace rlxc {

// Continues one prompt, a token at a time, in a cache of its own. The model must outlive it.
//
// Where the executable has a sampler and the request no rules, the device chooses each token and keeps it for the next
// step, which is queued before the host waits for this one. Two contexts then take turns, so that the host never
// touches one in use.
class Generator {
 public:
  // It allocates and records all that the steps will need.
  Generator(const LanguageModel& model, Ints prompt, const GenerationOptions& options);

  static int64_t cache_bytes(const LanguageModel& model, const Continuation& request);  // At most.

  // The first step takes in the prompt. The last gives the stop token, if there was one.
  std::optional<NewToken> next();
  const Ints& prompt() const { return prompt_; }  // Of an encoder-decoder, the tokens that its output started with.
  int64_t activation_bytes() const { return activation_bytes_; }  // It holds them beside its cache.
  Finish finish() const { return continuation_.finish(); }

 private:
  void allocate(int64_t capacity);
  void size_chunks();
  void record();
  Context& context_of(int64_t step) { return contexts_[step % contexts_.size()]; }
  void point_at(Context& context, std::span<int64_t> tokens, bool chooses);
  void for_chunks(const std::function<void(bool is_last)>& action);
  void start_step();

  const LanguageModel& model_;
  Source source_;
  Continuation continuation_;
  Ints prompt_;
  Bindings room_;
  std::shared_ptr<const State> state_;
  Context::Ending ending_;
  std::vector<Context> contexts_;
  Context::Buffers last_token_;  // If steps are queued, where the device has it.
  Arrays inputs_;
  int64_t chunk_tokens_ = 0;  // How many of the prompt go into one run.
  int64_t activation_bytes_ = 0;
  int64_t started_ = 0, finished_ = 0;
  int64_t position_ = 0, token_ = 0;
  bool has_failed_ = false;
};

}  // namespace rlxc
