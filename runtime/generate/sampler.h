#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/executable/sampler_interface.h"

namespace rlxc {

// Applied in this order, as in transformers.
struct Sampling {
  double temperature = 0;  // 0 picks the largest logit, and the first of equals.
  int64_t top_k = 0;       // 0 keeps all. Logits equal to the k-th stay too.
  double top_p = 1;
};

// Chooses each next token. The same seed and logits give the same tokens on every platform.
class Sampler {
 public:
  Sampler(const Sampling& sampling, size_t vocabulary, uint64_t seed = 0);

  // Takes a logit for each token of the vocabulary, and allocates nothing.
  int64_t pick(std::span<const float> logits);

  // With these, an executable's sampler makes the same choices.
  SamplingMethod method() const;
  const SamplerSettings& settings() const { return settings_; }
  uint64_t random_state() const { return random_state_; }
  static int64_t token_of(const SamplerChoice& choice);  // It throws where `pick` would.

 private:
  struct Candidate {
    uint64_t weight;
    float logit;
    uint32_t token;
  };

  std::span<Candidate> weigh(std::span<const float> logits, float largest);
  Candidate draw(std::span<const Candidate> candidates, uint64_t total_weight);

  bool is_greedy_;
  SamplerSettings settings_;
  size_t vocabulary_;
  uint64_t random_state_;
  std::vector<float> top_logits_;
  std::vector<Candidate> candidates_;
};

}  // namespace rlxc
