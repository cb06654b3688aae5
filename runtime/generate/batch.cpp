#include "runtime/generate/batch.h"

#include <algorithm>
#include <bit>

#include "runtime/executable/decoder_interface.h"

namespace rlxc {
namespace {

constexpr int64_t kKeptPerSequence = 4;
constexpr uint64_t kFewestColumns = 8;
constexpr int64_t kRowsPerBucket = 8;
// A chat's next prompt may differ from this one in the few tokens that open the reply.
constexpr int64_t kPromptTail = 8;
constexpr int64_t kFewestCheckpointTokens = 16;  // A checkpoint costs a run, which is more than it takes to redo fewer.

}  // namespace

Batch::Batch(const LanguageModel& model, const Room& room, Sequence& first, Results& results)
    : state_(model, room),
      map_(room.pages, room.slots, room.is_shared ? kKeptPerSequence * room.sequences : 0,
           [this](CachePool pool, int64_t from, int64_t to) { state_.copy(pool, from, to); }),
      results_(results),
      prefill_(state_),
      decodes_{Stepper(state_), Stepper(state_)} {
  const int64_t columns = count_pages(room.capacity), last_chunk = (first.size() - 1) % room.chunk + 1;
  // Twice, since an arena may grow in the first round and drop what was recorded.
  for (int round = 0; round < 2; ++round) {
    if (room.is_shared || first.size() > room.chunk) prefill_.prepare(first, {1, room.chunk, columns, false});
    prefill_.prepare(first, {1, last_chunk, columns, true});
  }
  decodes_[0].prepare(first, {room.sequences, 1, columns, true});
  if (decodes_[0].keeps_tokens()) decodes_[1].prepare(first, {room.sequences, 1, columns, true});
}

int64_t Batch::bytes_in_use() const {
  if (!room().is_shared) return running_.empty() ? 0 : room().bytes;
  return map_.in_use(CachePool::Pages) * room().page_bytes + map_.in_use(CachePool::Slots) * room().slot_bytes;
}

// A page for each of the others is left free, or the newcomer would soon be preempted.
bool Batch::admit(Sequence& sequence) {
  if (std::ssize(running_) == room().sequences || sequence.request.most_cached() > room().capacity) return false;
  const std::span<const int64_t> tokens = sequence.request.tokens();
  const int64_t match = map_.longest_match(tokens);
  std::optional<CachePlace> place =
      map_.open(tokens, sequence.size() > state_.model.short_context, std::ssize(running_));
  if (!place) return false;
  sequence.place = std::move(*place);
  sequence.place.pages.reserve(count_pages(sequence.request.most_cached()));
  if (!sequence.reused) sequence.reused = sequence.place.length;
  running_.push_back(&sequence);

  // Where it parts from an earlier prompt, a third may part too.
  checkpoints_.clear();
  if (!room().is_shared || room().slots == 0) return true;
  const int64_t before_tail = sequence.size() - kPromptTail;
  for (const int64_t length : {std::min(match, before_tail), before_tail}) {
    if (length - (checkpoints_.empty() ? sequence.place.length : checkpoints_.back()) >= kFewestCheckpointTokens)
      checkpoints_.push_back(length);
  }
  return true;
}

void Batch::remove(Sequence& sequence, bool keeps_cache) {
  const auto found = std::ranges::find(running_, &sequence);
  if (found == running_.end()) return;
  if (std::cmp_less(found - running_.begin(), decoding_)) --decoding_;
  running_.erase(found);
  for (Stepper& step : decodes_) step.forget(sequence);
  map_.close(sequence.place, keeps_cache ? sequence.request.tokens() : CacheMap::Tokens());
}

void Batch::preempt(Sequence& sequence) {
  remove(sequence);
  results_.waiting.push_front(&sequence);
}

// Shapes come in a few sizes, so that recordings are replayed.
int64_t Batch::columns_for(std::span<Sequence* const> sequences) const {
  const int64_t most = count_pages(room().capacity);
  uint64_t columns = kFewestColumns;
  for (const Sequence* each : sequences) columns = std::max(columns, std::bit_ceil(each->place.pages.size()));
  return room().is_shared ? std::min(static_cast<int64_t>(columns), most) : most;
}

// A CPU would pay in full for spare rows, and has no recording to save.
int64_t Batch::rows_for(int64_t sequences) {
  if (state_.model.model.device().is_host()) return sequences;
  const int64_t unit = std::min(static_cast<int64_t>(std::bit_ceil<uint64_t>(sequences)), kRowsPerBucket);
  const int64_t rows = std::min((sequences + unit - 1) / unit * unit, room().sequences);
  return map_.has_spares(rows - sequences) ? rows : sequences;
}

bool Batch::outgrows_rope(const Sequence& sequence) const {
  return !sequence.place.is_long && sequence.place.length >= state_.model.short_context;
}

// The newest give way. The oldest always fits, so every request ends.
void Batch::make_room_to_decode() {
  for (size_t i = 0; i < decoding_;) {
    Sequence& sequence = *running_[i];
    if (outgrows_rope(sequence)) {
      preempt(sequence);
    } else if (map_.extend(sequence.place, sequence.place.length + 1)) {
      ++i;
    } else {
      ++results_.preemptions;
      preempt(*running_.back());
    }
  }
}

bool Batch::try_to_queue(const Stepper& after, Stepper& next) {
  if (!after.keeps_tokens() || !std::ranges::equal(after.sequences(), running_)) return false;
  const auto goes_on = [&](Sequence* each) {
    CachePlace& place = each->place;
    return place.length < each->request.most_cached() && !outgrows_rope(*each) && map_.extend(place, place.length + 1);
  };
  const int64_t rows = after.size().rows;
  if (!std::ranges::all_of(running_, goes_on) || !map_.has_spares(rows - std::ssize(running_))) return false;
  next.start(running_, {rows, 1, columns_for(running_), true}, map_, &after);
  return true;
}

void Batch::decode(bool may_queue) {
  Stepper& step = queued_ ? *queued_ : decodes_[0];
  if (!std::exchange(queued_, nullptr)) {
    make_room_to_decode();
    if (decoding_ == 0) return;
    const std::span<Sequence* const> sequences = std::span(running_).first(decoding_);
    step.start(sequences, {rows_for(std::ssize(sequences)), 1, columns_for(sequences), true}, map_);
  }
  Stepper& other = decodes_[&step == decodes_.data() ? 1 : 0];
  if (may_queue && try_to_queue(step, other)) queued_ = &other;
  step.wait();
  accept(step);
}

int64_t Batch::prefill(int64_t most_tokens) {
  Sequence& sequence = *running_.back();
  const int64_t start = sequence.place.length;
  if (start == 0 && state_.model.model.encoder) {
    sequence.source.encode(state_.state, state_.bindings);
    sequence.request.settle_prompt(sequence.source.prompt());
  }
  const auto checkpoint = std::ranges::upper_bound(checkpoints_, start);
  const int64_t stop = checkpoint == checkpoints_.end() ? sequence.size() : *checkpoint;
  const int64_t end = std::min(stop, start + std::min(most_tokens, room().chunk));
  const bool is_last = end == sequence.size();
  const std::span<Sequence* const> alone = std::span(running_).last(1);
  prefill_.start(alone, {1, end - start, columns_for(alone), is_last}, map_);
  prefill_.wait();
  results_.prefilled_tokens += end - start;
  if (end == stop && is_last == (room().slots == 0)) map_.keep(sequence.place, sequence.request.tokens());
  if (is_last) {
    ++decoding_;
    accept(prefill_);
  }
  return end - start;
}

void Batch::accept(Stepper& step) {
  for (size_t row = 0; row < step.sequences().size(); ++row) {
    Sequence* sequence = step.sequences()[row];
    if (!sequence) continue;
    SequenceEvent& event = results_.events.emplace_back(SequenceEvent{
        .request = sequence->id, .prompt = sequence->source.prompt(), .cached_tokens = sequence->reused.value_or(0)});
    try {
      event.made = step.accept(row);
      event.finish = sequence->request.finish();
      ++results_.made_tokens;
    } catch (const DeviceError&) {
      throw;
    } catch (const Error& error) {
      event.error = error;
    }
    if (event.finish != Finish::None || event.error) remove(*sequence, !event.error);
  }
}

}  // namespace rlxc
