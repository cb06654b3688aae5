#pragma once

#include "runtime/generate/room.h"
#include "runtime/generate/sequence.h"
#include "runtime/session/state.h"

namespace rlxc {

// A decoder's memory on the device: its pools, and what its sampler knows of the rows of a run.
class DecoderState {
 public:
  DecoderState(const LanguageModel& model, const Room& room);

  const LanguageModel& model;
  const Room room;
  const Bindings bindings;
  const std::shared_ptr<const State> state;

  // No run may be under way during these two.
  void copy(CachePool pool, int64_t from, int64_t to) const;
  // Gives the device's sampler these sequences and their next tokens, unless it chose for just those last time.
  void aim_sampler(std::span<Sequence* const> sequences, int64_t rows);

  void forget_sampled() { sampled_.clear(); }  // The host has chosen for them since.
  Region chosen_tokens(int64_t rows) const;

 private:
  Ints sampled_;  // By row: the sequence's id. The first fills the spare rows.
};

}  // namespace rlxc
