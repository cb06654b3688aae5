#pragma once

#include "runtime/generate/batch.h"

namespace rlxc {

struct EngineLimits {
  int64_t sequences = 64;  // That run at once. Further requests wait.
  // Of their cache. A request that needs more waits until it is alone. With 0, each gets just what it needs, in turn.
  int64_t cache_bytes = int64_t{4} << 30;
};

// Continues many prompts at once. Requests join and leave between steps. It serves one thread at a time, and the model
// must outlive it. Ranks that make the same calls, with the same seeds, stay together.
//
// All requests share one Batch. Only if the model's state is not paged does each have its own, and they take turns.
class Engine {
 public:
  using Id = int64_t;
  using Event = SequenceEvent;

  struct Counts {
    int64_t running = 0, waiting = 0, cache_bytes = 0;
    int64_t prefilled_tokens = 0, made_tokens = 0, preemptions = 0;  // Since the start.
  };

  explicit Engine(const LanguageModel& model, const EngineLimits& limits = {}) : model_(model), limits_(limits) {}
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  Id add(Ints prompt, const GenerationOptions& options);  // Throws if they are bad.
  void cancel(Id request);                                // It may be gone already.

  // A token for each sequence that decodes, and then a chunk of prompts. The events are valid until the next step.
  std::span<const Event> step();
  // What a step would do first: it allocates and records for the first request that waits, or else reports why it
  // cannot.
  std::span<const Event> prepare();

  bool is_idle() const { return results_.waiting.empty() && unwanted_.empty() && counts().running == 0; }
  Counts counts() const;

 private:
  void clear_events();
  std::optional<Error> try_to_open(const Room& room, Sequence& first);
  void open_batch();
  bool admit_next();
  void run(Batch& batch, const auto& action);
  void prefill();

  const LanguageModel& model_;
  EngineLimits limits_;
  std::map<Id, Sequence> sequences_;
  Batch::Results results_;
  std::deque<Sequence*> unwanted_;  // They ask for no tokens, and end in the next step.
  std::list<Batch> batches_, failed_;
  bool is_full_ = false;  // The first that waits has found no room, and none has left since.
  Id next_id_ = 0;
};

}  // namespace rlxc
