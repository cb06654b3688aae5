#include "runtime/generate/stepper.h"

#include <algorithm>
#include <cstring>

#include "runtime/executable/decoder_interface.h"
#include "runtime/session/world.h"

namespace rlxc {

Stepper::Stepper(DecoderState& state)
    : state_(state),
      model_(state.model),
      context_(model_.model, state.state),
      inputs_{{model_.token_input, {DType::I64, {1, 1}, {}}}} {
  for (const auto& [name, value] : state.bindings) context_.set(name, value);
}

std::optional<SamplingMethod> Stepper::method_for(std::span<Sequence* const> sequences, int64_t rows) const {
  const SamplingMethod method = sequences[0]->request.sampler().method();
  const auto suits = [&](const Sequence* each) {
    return each->request.is_plain() && each->request.sampler().method() == method;
  };
  const bool is_able = model_.model.executable().sampler && rows <= kMostSampledRows;
  return is_able && std::ranges::all_of(sequences, suits) ? std::optional(method) : std::nullopt;
}

void Stepper::aim(std::span<Sequence* const> sequences, const Size& size) {
  sequences_.assign(sequences.begin(), sequences.end());
  size_ = size;
  const auto reports = [](const Sequence* each) { return each->request.reports_logits(); };
  const std::optional<SamplingMethod> method = size.chooses ? method_for(sequences, size.rows) : std::nullopt;
  ending_ = {.method = method,
             .gives_outputs = size.chooses && (!method || std::ranges::any_of(sequences, reports)),
             .checks_buffers = false};
  context_.end_with(ending_);
  context_.set(kSkippedSetting, size.tokens - size.chooses);
  if (state_.room.pages > 0) context_.set(kColumnsSetting, size.columns);

  tokens_.assign(size.rows * size.tokens, 0);
  Array& ids = inputs_.begin()->second;
  ids.shape = {size.rows, size.tokens};
  ids.data = Blob::borrow(tokens_.data(), std::span(tokens_).size_bytes());
  buffers_.clear();
  // Ranks agree on each token before they go on, and a model in training may change between two steps.
  if (method && size.tokens == 1 && World::current().size == 1 && model_.model.sources.empty()) {
    buffers_.push_back(state_.chosen_tokens(size.rows));
  }
}

void Stepper::prepare(Sequence& like, const Size& size) {
  aim(std::array{&like}, size);
  if (state_.room.pages > 0) {  // So that no step has to grow the table.
    entries_.resize(size.rows * size.columns);
    context_.set(kPageTableSetting, entries_);
  }
  context_.prepare(inputs_, buffers_);
  sequences_.clear();
}

// `entry` gets the place of a row's sequence or, for a spare row, null and its number among those.
void Stepper::set_rows(const char* setting, int64_t columns, const auto& entry) {
  entries_.clear();
  for (int64_t row = 0; row < size_.rows; ++row) {
    const int64_t spare = row - std::ssize(sequences_);
    for (int64_t column = 0; column < columns; ++column)
      entries_.push_back(entry(spare < 0 ? sequences_[row] : nullptr, spare, column));
  }
  context_.set(setting, entries_);
}

void Stepper::set_places(const CacheMap& map) {
  // A table holds how far each page is from its own entry.
  const auto distance_to = [&](int64_t page) { return page - std::ssize(entries_); };
  set_rows(kPositionSetting, 1, [](const Sequence* own, auto...) { return own ? own->place.length : 0; });
  if (model_.short_context != INT64_MAX)
    set_rows(kLengthSetting, 1, [](const Sequence* own, auto...) { return own ? own->size() : 0; });
  if (state_.room.pages > 0) {
    set_rows(kPageTableSetting, size_.columns, [&](const Sequence* own, int64_t spare, int64_t column) {
      if (!own) return distance_to(map.spare(CachePool::Pages, spare));
      return distance_to(own->place.pages[std::min(column, std::ssize(own->place.pages) - 1)]);
    });
  }
  if (state_.room.slots > 0) {
    set_rows(kSlotTableSetting, 1, [&](const Sequence* own, int64_t spare, int64_t /*column*/) {
      return distance_to(own ? own->place.slot.value() : map.spare(CachePool::Slots, spare));
    });
  }
}

void Stepper::start(std::span<Sequence* const> sequences, const Size& size, const CacheMap& map, const Stepper* after) {
  aim(sequences, size);
  set_places(map);
  if (ending_.method) {
    state_.aim_sampler(sequences, size.rows);
  } else if (size.chooses) {
    state_.forget_sampled();
  }
  for (auto to = tokens_.begin(); Sequence * each : sequences) {
    if (!keeps_tokens())
      to = std::ranges::copy(each->request.tokens().subspan(each->place.length, size.tokens), to).out;
    each->place.length += size.tokens;
  }
  context_.start(inputs_, buffers_, after ? &after->context_ : nullptr);
}

void Stepper::forget(const Sequence& sequence) { std::ranges::replace(sequences_, &sequence, nullptr); }

NewToken Stepper::accept(size_t row) {
  Continuation& request = sequences_[row]->request;
  std::span<const float> logits;
  if (ending_.gives_outputs) {
    const auto* all = reinterpret_cast<const float*>(outputs_[model_.logits_output].data.data());
    logits = {all + row * model_.vocabulary, static_cast<size_t>(model_.vocabulary)};
  }
  const auto word = [&](size_t field) {
    uint64_t bits = 0;
    const size_t at = choice_word<size_t>(field, row, size_.rows);
    std::memcpy(&bits, outputs_.back().data.data() + at * sizeof bits, sizeof bits);
    return bits;
  };
  const int64_t token = !ending_.method
                            ? request.pick(logits)
                            : request.sampler().adopt({static_cast<int64_t>(word(offsetof(SamplerChoice, token))),
                                                       word(offsetof(SamplerChoice, logit_bits)),
                                                       word(offsetof(SamplerChoice, random_state))});
  return request.accept(World::current().from_rank_zero(token), logits);  // Ranks must never part ways.
}

}  // namespace rlxc
