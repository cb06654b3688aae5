#pragma once

#include "runtime/generate/cache_map.h"
#include "runtime/generate/continuation.h"
#include "runtime/generate/source.h"

namespace rlxc {

// A request, from when the engine takes it until it ends.
struct Sequence {
  Sequence(int64_t id, const LanguageModel& model, Ints prompt, const GenerationOptions& options)
      : id(id), source(model, std::move(prompt), options.features), request(model, source.prompt(), options) {}

  int64_t id;
  Source source;
  Continuation request;
  CachePlace place = {};               // Empty while it waits.
  std::optional<int64_t> reused = {};  // Of its prompt: the tokens that needed no prefill.

  int64_t size() const { return std::ssize(request.tokens()); }
};

// What a step did for a request. After one with a `finish` or an `error`, the request is gone.
struct SequenceEvent {
  int64_t request;
  std::optional<NewToken> made = {};
  Finish finish = Finish::None;
  std::span<const int64_t> prompt = {};  // Of an encoder-decoder, the tokens that its output started with.
  int64_t cached_tokens = 0;             // Of the prompt, those that needed no prefill.
  std::optional<Error> error =
      {};  // It does not concern the requests that come later. A DeviceError is thrown instead.
};

}  // namespace rlxc
