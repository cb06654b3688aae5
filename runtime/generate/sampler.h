#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/executable/sampler_interface.h"

namespace rlxc {

// Applied in this order, as in transformers.
struct Sampling {
  double temperature = 0;  // 0 picks the largest logit, and the first of equals.
  int64_t top_k = 0;       // 0 keeps all. Logits equal to the k-th stay too.
  double top_p = 1;
  double min_p = 0;  // As a share of the likeliest token's probability. Only the host applies it.
};

// What a caller chose, where that may be left to the model.
struct SamplingChoices {
  std::optional<double> temperature = {}, top_p = {}, min_p = {};
  std::optional<int64_t> top_k = {};

  Sampling over(const Sampling& rest) const {
    return {temperature.value_or(rest.temperature), top_k.value_or(rest.top_k), top_p.value_or(rest.top_p),
            min_p.value_or(rest.min_p)};
  }
};

// Chooses each next token. The same seed and logits give the same tokens on every platform.
class Sampler {
 public:
  Sampler(const Sampling& sampling, size_t vocabulary, uint64_t seed = 0);

  // Takes a logit for each token of the vocabulary, and allocates only the first time.
  int64_t pick(std::span<const float> logits);

  // With these, an executable's sampler makes the same choices.
  SamplingMethod method() const;
  const SamplerSettings& settings() const { return settings_; }
  uint64_t random_state() const { return random_state_; }
  int64_t adopt(const SamplerChoice& choice);  // In place of `pick`. It throws where that would.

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
  double min_p_;
  size_t vocabulary_;
  uint64_t random_state_;
  std::vector<float> top_logits_;
  std::vector<Candidate> candidates_;
};

}  // namespace rlxc
