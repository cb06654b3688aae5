#pragma once

#include <deque>

#include "runtime/generate/stepper.h"

namespace rlxc {

// The sequences that run in one state. All decode together but the newest, which may still be taking in its prompt.
class Batch {
 public:
  // What its steps add to.
  struct Results {
    std::vector<SequenceEvent> events;
    std::deque<Sequence*> waiting;  // A sequence that is preempted goes to the front.
    int64_t prefilled_tokens = 0, made_tokens = 0, preemptions = 0;
  };

  // It allocates and records what its first request will need or, if the room is shared, the most that any will.
  Batch(const LanguageModel& model, const Room& room, Sequence& first, Results& results);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

  const Room& room() const { return state_.room; }
  std::span<Sequence* const> sequences() const { return running_; }
  int64_t bytes_in_use() const;
  bool is_prefilling() const { return decoding_ < running_.size(); }
  bool is_decoding() const { return decoding_ > 0; }
  bool has_queued_step() const { return queued_; }

  // Only while it is not prefilling, and has no step queued. False if it has no room.
  bool admit(Sequence& sequence);
  void remove(Sequence& sequence, bool keeps_cache = true);

  // Makes a token for each sequence that decodes. It may queue the next step before it waits for this one.
  void decode(bool may_queue);
  // Runs up to so many tokens of the newest sequence's prompt, and returns how many. After the last, it makes a token.
  int64_t prefill(int64_t most_tokens);

 private:
  int64_t columns_for(std::span<Sequence* const> sequences) const;
  int64_t rows_for(int64_t sequences);
  bool outgrows_rope(const Sequence& sequence) const;
  void preempt(Sequence& sequence);
  void make_room_to_decode();
  bool try_to_queue(const Stepper& after, Stepper& next);
  void accept(Stepper& step);

  DecoderState state_;
  CacheMap map_;
  Results& results_;
  Stepper prefill_;
  std::array<Stepper, 2> decodes_;  // They take turns, so that the host never touches one in use.
  Stepper* queued_ = nullptr;
  std::vector<Sequence*> running_;  // The oldest comes first.
  size_t decoding_ = 0;
  Ints checkpoints_;  // The lengths at which the newest sequence's slot is worth keeping.
};

}  // namespace rlxc
