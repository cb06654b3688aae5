#pragma once

// What the host and a device's kernels agree on, so that both choose the same token. Packages rely on all of it.
//
// Weights are integers, since `exp` and sums of floats differ between platforms. A token's depth is how many times its
// weight halves from the likeliest token's 2^40, in fixed point. The weights of 2^23 tokens sum within 64 bits.

#include <array>
#include <cstddef>
#include <cstdint>

namespace rlxc {

constexpr int kWeightBits = 40, kDepthFractionBits = 16;
constexpr double kDepthUnit = 1 << kDepthFractionBits;
constexpr int64_t kMaxVocabulary = 1 << 23;

// The positions of an executable's ways to choose.
enum class SamplingMethod : uint8_t { Greedy, Temperature, TopK, TopP, TopKThenTopP };
constexpr int kSamplingMethods = 5;

// The symbol for how many rows of a batch the sampler's state has room for. Without it, there is one.
constexpr const char* kSampledRowsSetting = "sampled_rows";
constexpr int64_t kMostSampledRows = 256;

// The host writes these for each row, and the kernels read them as words.
struct SamplerSettings {
  double depth_scale;  // A token's depth is this times its logit's distance from the largest.
  double top_p;
  int64_t top_k;
  std::array<uint64_t, 256> coarse, fine;  // Factors of a weight, by the upper and lower byte of its depth's fraction.
};

// The kernels write this. The token is always in the vocabulary, so the next step may use it unchecked.
struct SamplerChoice {
  int64_t token;
  uint64_t logit_bits;  // As an f32. It is NaN if any logit is.
  uint64_t random_state;
};

constexpr size_t kChoiceWords = sizeof(SamplerChoice) / sizeof(uint64_t);

// Of a batch's choices, each field is an array. So the tokens can be the next step's input as they lie.
template <class Word>
Word choice_word(size_t field_offset, Word row, Word rows) {
  return rows * static_cast<int>(field_offset / sizeof(uint64_t)) + row;
}

// SplitMix64: each draw adds the step to the state, and mixes the sum. `Word` is an integer or a kernel's value.
constexpr uint64_t kRandomStep = 0x9E3779B97F4A7C15;
template <class Word>
Word mix_random_state(Word bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

}  // namespace rlxc
