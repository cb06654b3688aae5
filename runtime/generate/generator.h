#pragma once

#include "runtime/generate/engine.h"

namespace rlxc {

// Continues one prompt, a token at a time. The model must outlive it.
class Generator {
 public:
  // In an engine of its own, where it allocates and records all that the steps will need.
  Generator(const LanguageModel& model, Ints prompt, const GenerationOptions& options);
  // In one that has no other request, and may still hold the prompt's beginning. That must outlive it too.
  Generator(Engine& engine, Ints prompt, const GenerationOptions& options);
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;
  ~Generator();

  // The first step takes in the prompt. The last gives the stop token, if there was one.
  std::optional<NewToken> next();
  const Ints& prompt() const { return prompt_; }  // Of an encoder-decoder, the tokens that its output started with.
  Finish finish() const { return finish_; }

 private:
  void begin(Ints prompt, const GenerationOptions& options);
  std::optional<NewToken> take(std::span<const Engine::Event> events);

  std::optional<Engine> own_;
  Engine* engine_;  // Null once the request has ended.
  Engine::Id request_ = 0;
  Ints prompt_;
  Finish finish_ = Finish::None;
};

}  // namespace rlxc
