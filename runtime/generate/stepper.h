#pragma once

#include "runtime/generate/decoder_state.h"
#include "runtime/session/context.h"

namespace rlxc {

// One run of a decoder after another, each for some sequences. Where the executable has a sampler and the requests
// allow it, the device chooses their tokens and keeps them, so another Stepper can be queued before the host has waited
// for this one.
class Stepper {
 public:
  struct Size {
    int64_t rows;    // Those beyond the sequences are spare.
    int64_t tokens;  // Of each.
    int64_t columns;
    bool chooses;
  };

  explicit Stepper(DecoderState& state);

  // How the device would choose for them. There is none if the host must.
  std::optional<SamplingMethod> method_for(std::span<Sequence* const> sequences, int64_t rows) const;
  bool keeps_tokens() const { return !buffers_.empty(); }  // Whether its input was what the device had chosen.

  void prepare(Sequence& like, const Size& size);  // Allocates and records ahead of such a run.
  // It takes each sequence's next tokens, and counts them as run.
  void start(std::span<Sequence* const> sequences, const Size& size, const CacheMap& map,
             const Stepper* after = nullptr);
  void wait() { outputs_ = context_.wait(); }

  // Of the last run. A sequence that has left since is null.
  std::span<Sequence* const> sequences() const { return sequences_; }
  const Size& size() const { return size_; }
  void forget(const Sequence& sequence);
  NewToken accept(size_t row);  // Chooses a sequence's token, and gives it that.

 private:
  void aim(std::span<Sequence* const> sequences, const Size& size);
  void set_rows(const char* setting, int64_t columns, const auto& entry);
  void set_places(const CacheMap& map);

  DecoderState& state_;
  const LanguageModel& model_;
  Context context_;
  std::vector<Sequence*> sequences_;
  Size size_{};
  Context::Ending ending_;
  Ints tokens_, entries_;
  Arrays inputs_;
  Context::Buffers buffers_;
  std::span<const Array> outputs_;
};

}  // namespace rlxc
