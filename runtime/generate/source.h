#pragma once

#include "runtime/generate/language_model.h"
#include "runtime/session/state.h"

namespace rlxc {

// What one request gives the encoder of an encoder-decoder. For any other model it is nothing, and does nothing.
class Source {
 public:
  // An encoder of text reads the prompt. One of features leaves that to the decoder. Throws for bad ones.
  Source(const LanguageModel& model, Ints prompt, std::optional<Array> features);

  // What the decoder continues. Where the model has a choice, as of a language, it is final only after `encode`.
  const Ints& prompt() const { return prompt_; }
  int64_t length() const { return length_; }  // Of the encoder's input, unless that is fixed.

  // Runs the encoder into a state that was made for `room`. A second call does nothing.
  void encode(const std::shared_ptr<const State>& state, const Bindings& room);

 private:
  void take_features(Array features);
  void choose_start(const std::shared_ptr<const State>& state, const Bindings& room);

  const LanguageModel& model_;
  Ints prompt_;
  size_t chosen_tokens_ = 0;  // How many of the prompt's must be run to make it final.
  Arrays inputs_;
  int64_t length_ = 0;
};

}  // namespace rlxc
