#include "runtime/generate/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numbers>
#include <numeric>

#include "runtime/base/error.h"

namespace rlxc {
namespace {

// 2^(20 - i * step), from the series for exp.
constexpr std::array<uint64_t, 256> halving_table(double step) {
  std::array<uint64_t, 256> table{};
  for (size_t i = 0; i < table.size(); ++i) {
    double sum = 1;
    for (int n = 16; n > 0; --n) sum = 1 - sum * (static_cast<double>(i) * step * std::numbers::ln2) / n;
    table[i] = static_cast<uint64_t>(sum * (1 << kWeightBits / 2));
  }
  return table;
}

uint64_t weight_at(uint32_t depth, const SamplerSettings& settings) {
  return settings.coarse[depth >> 8 & 255] * settings.fine[depth & 255] >> (depth >> kDepthFractionBits);
}

// The bounds change no token. They keep each product finite and normal, so the largest logit has depth 0.
SamplerSettings settings_for(const Sampling& sampling) {
  constexpr auto kCoarse = halving_table(256 / kDepthUnit), kFine = halving_table(1 / kDepthUnit);
  const double scale = sampling.temperature > 0 ? kDepthUnit * std::numbers::log2e / sampling.temperature : HUGE_VAL;
  return {std::clamp(scale, 1e-200, 1e200), std::max(sampling.top_p, 1e-200), sampling.top_k, kCoarse, kFine};
}

void check_largest(float largest) {
  if (std::isnan(largest)) throw Error("the model gave a logit that is NaN").fix("check its weights, or run in f32");
  if (largest == -INFINITY)
    throw Error("every logit is minus infinity").fix("check the model's weights, or run in f32");
}

// NaN if any value is. Compilers do not vectorize a maximum of floats unless they may assume there is no NaN.
float largest_of(std::span<const float> values) {
  using Lanes = float __attribute__((vector_size(16)));
  constexpr size_t kLanes = 4, kChains = 4;
  std::array<Lanes, kChains> chains;
  chains.fill(Lanes{} - INFINITY);
  auto ordered = Lanes{} == 0;
  for (; values.size() >= kLanes * kChains; values = values.subspan(kLanes * kChains)) {
#pragma GCC unroll kChains
    for (size_t i = 0; i < kChains; ++i) {
      Lanes lanes;
      std::memcpy(&lanes, &values[i * kLanes], sizeof lanes);
      ordered &= lanes >= -INFINITY;
      chains[i] = chains[i] > lanes ? chains[i] : lanes;
    }
  }
  float largest = -INFINITY;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    if (!ordered[lane]) return NAN;
    for (const Lanes& chain : chains) largest = std::max(largest, chain[lane]);
  }
  for (const float value : values) largest = std::isnan(value) ? value : std::max(largest, value);
  return largest;
}

// By blocks, so that only one of them is searched for the position.
int64_t likeliest_token(std::span<const float> logits) {
  constexpr size_t kBlock = 1024;
  float best = -INFINITY;
  size_t best_start = 0;
  for (size_t start = 0; start < logits.size(); start += kBlock) {
    const float largest = largest_of(logits.subspan(start, std::min(kBlock, logits.size() - start)));
    if (std::isnan(largest)) check_largest(largest);
    if (largest > best) best_start = start;
    best = std::max(best, largest);
  }
  check_largest(best);
  return std::ranges::find(logits.subspan(best_start), best) - logits.begin();
}

}  // namespace

Sampler::Sampler(const Sampling& sampling, size_t vocabulary, uint64_t seed)
    : is_greedy_(sampling.temperature == 0),
      settings_(settings_for(sampling)),
      min_p_(sampling.min_p),
      vocabulary_(vocabulary),
      random_state_(seed) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    throw Error("the temperature is {}", sampling.temperature).fix("give a positive number, or 0 for greedy decoding");
  }
  if (sampling.top_k < 0) throw Error("top-k is {}", sampling.top_k).fix("give a positive count, or 0 for all tokens");
  if (!(sampling.top_p > 0 && sampling.top_p <= 1)) {
    throw Error("top-p is {}", sampling.top_p).fix("give a number above 0 and at most 1");
  }
  if (!(min_p_ >= 0 && min_p_ <= 1)) throw Error("min-p is {}", min_p_).fix("give a number from 0 to 1");
  if (vocabulary == 0 || vocabulary > kMaxVocabulary) {
    throw Error("the vocabulary has {} tokens", vocabulary).fix("use a model with 1 to {}", kMaxVocabulary);
  }
  if (!is_greedy_ && std::cmp_less(sampling.top_k, vocabulary)) top_logits_.resize(sampling.top_k);
}

SamplingMethod Sampler::method() const {
  using enum SamplingMethod;
  if (is_greedy_) return Greedy;
  if (top_logits_.empty()) return settings_.top_p == 1 ? Temperature : TopP;
  return settings_.top_p == 1 ? TopK : TopKThenTopP;
}

int64_t Sampler::adopt(const SamplerChoice& choice) {
  random_state_ = choice.random_state;
  check_largest(std::bit_cast<float>(static_cast<uint32_t>(choice.logit_bits)));
  return choice.token;
}

// Top-p needs no sort. A drawn token is in the nucleus exactly if the tokens ahead of it weigh less than p; if it is
// not, the nucleus lies among those, and the draw is repeated there. That takes at most 1/p rounds on average.
int64_t Sampler::pick(std::span<const float> logits) {
  if (logits.size() != vocabulary_) {
    throw Error("there are {} logits for {} tokens", logits.size(), vocabulary_).fix("pass one position's logits");
  }
  const int64_t likeliest = likeliest_token(logits);
  if (is_greedy_ || std::isinf(logits[likeliest])) return likeliest;

  std::span<Candidate> candidates = weigh(logits, logits[likeliest]);
  const auto weight_of = [](std::span<const Candidate> some) {
    return std::transform_reduce(some.begin(), some.end(), uint64_t{0}, std::plus(), std::mem_fn(&Candidate::weight));
  };
  uint64_t weight = weight_of(candidates);
  const double nucleus_weight = settings_.top_p * static_cast<double>(weight);
  if (min_p_ > 0) {
    const auto least = static_cast<uint64_t>(min_p_ * static_cast<double>(weight_at(0, settings_)));
    const auto dropped = std::ranges::remove_if(candidates, [&](const Candidate& each) { return each.weight < least; });
    candidates = candidates.first(candidates.size() - dropped.size());
    weight = weight_of(candidates);
  }
  if (settings_.top_p == 1) return draw(candidates, weight).token;

  while (true) {
    const Candidate drawn = draw(candidates, weight);
    size_t ahead = 0;
    weight = 0;
    for (const Candidate other : candidates) {  // Without a branch, which could not be predicted.
      const bool is_ahead = other.token < drawn.token ? other.logit >= drawn.logit : other.logit > drawn.logit;
      candidates[ahead] = other;
      ahead += is_ahead;
      weight += other.weight * is_ahead;
    }
    if (static_cast<double>(weight) < nucleus_weight) return drawn.token;
    candidates = candidates.first(ahead);
  }
}

// The top k, less those too unlikely to have a weight, in the order of their ids.
std::span<Sampler::Candidate> Sampler::weigh(std::span<const float> logits, float largest) {
  candidates_.resize(vocabulary_);  // Not before, since many requests may wait.
  float least = -INFINITY;
  if (!top_logits_.empty()) {
    std::ranges::partial_sort_copy(logits, top_logits_, std::greater());
    least = top_logits_.back();
  }
  const double scale = settings_.depth_scale;
  size_t count = 0;
  for (uint32_t token = 0; token < logits.size(); ++token) {
    if (logits[token] < least) continue;
    const double depth = (double{largest} - logits[token]) * scale;
    if (depth < kWeightBits * kDepthUnit) {
      candidates_[count++] = {weight_at(static_cast<uint32_t>(depth), settings_), logits[token], token};
    }
  }
  return std::span(candidates_).first(count);
}

Sampler::Candidate Sampler::draw(std::span<const Candidate> candidates, uint64_t total_weight) {
  auto point = static_cast<uint64_t>(__uint128_t{mix_random_state(random_state_ += kRandomStep)} * total_weight >> 64);
  size_t i = 0;
  for (; point >= candidates[i].weight; ++i) point -= candidates[i].weight;
  return candidates[i];
}

}  // namespace rlxc
