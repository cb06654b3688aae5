#pragma once

#include "runtime/generate/logit_rules.h"
#include "runtime/generate/sampler.h"
#include "runtime/grammar/matcher.h"
#include "runtime/session/model.h"
#include "runtime/tokenizer/tokenizer.h"

namespace rlxc {

// A loaded decoder, which must outlive it, with what its sidecars say. It never changes, so threads may share it.
class LanguageModel {
 public:
  explicit LanguageModel(const Model& model);  // Throws if it is not a decoder.

  // Null if there is none, or none that rlxc implements. Then `require_tokenizer` says why.
  const Tokenizer* tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }
  const Tokenizer& require_tokenizer() const;
  Ints encode(std::string_view text) const;
  void check_tokens(const Ints& tokens, std::string_view where) const;
  void check_prompt(const Ints& tokens) const;
  const SortedTokens& sorted_tokens() const;

  const Model& model;
  std::string token_input;   // Its name.
  size_t logits_output = 0;  // Its position.
  int64_t vocabulary = 0, context = 0;
  Dim tokens;                         // Of one run.
  bool is_paged = false;              // Whether sequences may share its state,
  int64_t most_sequences = 1;         // and how many a run may then have.
  int64_t short_context = INT64_MAX;  // With LongRoPE, a sequence that outgrows this starts again.
  Ints stop_tokens;
  bool takes_features = false;  // Whether it has an encoder that does.
  std::vector<Ints> start;      // Of an encoder-decoder's output: for each position, the tokens to choose from.
  LogitRules rules;
  std::vector<std::string> stop_strings;
  std::optional<Sampling> sampling;  // That the model suggests.

 private:
  std::optional<Tokenizer> tokenizer_;
  std::optional<Error> no_tokenizer_;
  mutable std::once_flag sorting_;
  mutable std::optional<SortedTokens> sorted_tokens_;
};

}  // namespace rlxc
