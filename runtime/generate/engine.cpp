#include "runtime/generate/engine.h"

#include <algorithm>

#include "runtime/session/out_of_memory.h"
#include "runtime/session/world.h"

namespace rlxc {
namespace {

// Of prompts, in a step that others wait on for their next token.
constexpr int64_t kMixedTokensOnHost = 128, kMixedTokensOnDevice = 512;

// What went wrong, unless the device is lost.
std::optional<Error> failure_of(const auto& action) try {
  action();
  return {};
} catch (const OutOfDeviceMemory& error) {
  return error;
} catch (const DeviceError&) {
  throw;
} catch (const Error& error) {
  return error;
} catch (const std::bad_alloc&) {
  return Error("there is no memory for the request").fix("ask for fewer tokens");
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved, through a tuple.
Engine::Id Engine::add(Ints prompt, const GenerationOptions& options) {
  Sequence& added = sequences_.try_emplace(next_id_, next_id_, model_, std::move(prompt), options).first->second;
  (added.request.finish() == Finish::None ? results_.waiting : unwanted_).push_back(&added);
  return next_id_++;
}

void Engine::cancel(Id request) {
  const auto found = sequences_.find(request);
  if (found == sequences_.end()) return;
  for (Batch& batch : batches_) batch.remove(found->second);
  std::erase(results_.waiting, &found->second);
  std::erase(unwanted_, &found->second);
  sequences_.erase(found);
  is_full_ = false;
}

void Engine::clear_events() {
  for (const Event& event : results_.events) {
    if (event.finish != Finish::None || event.error) cancel(event.request);
  }
  results_.events.clear();
  for (const Sequence* each : unwanted_) results_.events.push_back({.request = each->id, .finish = Finish::Length});
  failed_.clear();
  batches_.remove_if([](const Batch& batch) { return batch.sequences().empty() && !batch.room().is_shared; });
}

std::optional<Error> Engine::try_to_open(const Room& room, Sequence& first) {
  std::optional<Error> failure = failure_of([&] { batches_.emplace_back(model_, room, first, results_); });
  const std::vector<uint64_t> outcomes = World::current().checksums_of(failure ? "failed" : "opened");
  if (failure || std::ranges::count(outcomes, outcomes[0]) == std::ssize(outcomes)) return failure;
  batches_.pop_back();
  return Error("another rank could not start the request").fix("ask for fewer tokens");
}

// For the first that waits, which no batch has taken. If memory is short, it waits for the others, and then makes do
// with less.
void Engine::open_batch() {
  Sequence& next = *results_.waiting.front();
  batches_.remove_if([](const Batch& batch) { return batch.sequences().empty(); });
  if (!batches_.empty() && (model_.is_paged || std::ssize(batches_) >= limits_.sequences ||
                            Room::for_request(model_, next).bytes > limits_.cache_bytes - counts().cache_bytes)) {
    return;
  }
  for (int64_t bytes = limits_.cache_bytes;;) {
    const Room room = Room::to_share(model_, next, limits_.sequences, bytes);
    const std::optional<Error> failure = try_to_open(room, next);
    if (failure && !batches_.empty()) return;
    if (failure && room.is_shared) {
      bytes = std::min(bytes, room.bytes) / 2;
      continue;
    }
    failure ? results_.events.push_back({.request = next.id, .error = failure}) : void(batches_.back().admit(next));
    results_.waiting.pop_front();
    is_full_ = false;
    return;
  }
}

// Into the batch that all share, if there is one. It takes one prompt at a time, so that the next can reuse it.
bool Engine::admit_next() {
  if (results_.waiting.empty() || is_full_ || batches_.empty() || !batches_.front().room().is_shared) return false;
  Batch& batch = batches_.front();
  if (batch.is_prefilling() || batch.has_queued_step()) return false;
  is_full_ = !batch.admit(*results_.waiting.front());
  if (!is_full_) results_.waiting.pop_front();
  return !is_full_;
}

std::span<const Engine::Event> Engine::prepare() {
  clear_events();
  if (results_.waiting.empty() || admit_next()) return results_.events;
  const bool is_shared = !batches_.empty() && batches_.front().room().is_shared;
  if (is_shared ? is_full_ && batches_.front().sequences().empty() : !is_full_) {
    is_full_ = true;
    open_batch();
  }
  return results_.events;
}

// A run that fails leaves its batch's state in doubt. The batch lasts as long as the events that point into it.
void Engine::run(Batch& batch, const auto& action) {
  const size_t waiting = results_.waiting.size();
  const std::optional<Error> failure = failure_of(action);
  if (results_.waiting.size() != waiting) is_full_ = false;
  if (!failure) return;
  for (const Sequence* each : batch.sequences()) results_.events.push_back({.request = each->id, .error = failure});
  failed_.splice(failed_.end(), batches_, std::ranges::find(batches_, &batch, [](Batch& each) { return &each; }));
}

void Engine::prefill() {
  const int64_t mixed = model_.model.device().is_host() ? kMixedTokensOnHost : kMixedTokensOnDevice;
  const bool is_awaited = std::ranges::any_of(batches_, &Batch::is_decoding);
  for (int64_t taken = 0; taken < mixed;) {
    admit_next();
    const auto batch = std::ranges::find_if(batches_, &Batch::is_prefilling);
    if (batch == batches_.end() || batch->has_queued_step()) return;
    // Its logits would not outlast another prompt's run.
    const bool is_last = !is_awaited || batch->sequences().back()->request.reports_logits();
    run(*batch, [&] { taken += batch->prefill(is_awaited ? mixed - taken : INT64_MAX); });
    if (is_last) return;
  }
}

std::span<const Engine::Event> Engine::step() {
  prepare();
  for (auto next = batches_.begin(); next != batches_.end();) {
    Batch& batch = *next++;
    run(batch, [&] { batch.decode(results_.waiting.empty() || is_full_); });
  }
  prefill();
  return results_.events;
}

Engine::Counts Engine::counts() const {
  Counts counts{
      0, std::ssize(results_.waiting), 0, results_.prefilled_tokens, results_.made_tokens, results_.preemptions};
  for (const Batch& batch : batches_) {
    counts.running += std::ssize(batch.sequences());
    counts.cache_bytes += batch.bytes_in_use();
  }
  return counts;
}

}  // namespace rlxc
