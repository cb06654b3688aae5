#include "runtime/generate/decoder_state.h"

#include <algorithm>

#include "runtime/executable/decoder_interface.h"

namespace rlxc {

DecoderState::DecoderState(const LanguageModel& model, const Room& room)
    : model(model),
      room(room),
      bindings(room.bindings(model.model.executable())),
      state(std::make_shared<const State>(model.model, bindings)) {}

void DecoderState::copy(CachePool pool, int64_t from, int64_t to) const {
  if (from == to) return;
  Job job;
  for (const int id :
       values_in_pool(model.model.executable(), pool == CachePool::Pages ? kPagesSetting : kSlotsSetting)) {
    const Region all = (*state)[id];
    const int64_t size = all.size / (pool == CachePool::Pages ? room.pages : room.slots);
    job.downloads.push_back({all.slice(from * size, size), all.slice(to * size, size)});
  }
  model.model.module().record(std::move(job))->run({});
}

void DecoderState::aim_sampler(std::span<Sequence* const> sequences, int64_t rows) {
  const auto in_row = [&](size_t row) -> const Sequence& { return *sequences[row < sequences.size() ? row : 0]; };
  bool is_aimed = std::ssize(sampled_) == rows;
  for (size_t row = 0; is_aimed && row < sampled_.size(); ++row) is_aimed = sampled_[row] == in_row(row).id;
  if (is_aimed) return;

  sampled_.clear();
  std::vector<SamplerSettings> settings;
  std::vector<uint64_t> choices(rows * kChoiceWords);
  for (int64_t row = 0; row < rows; ++row) {
    const Continuation& request = in_row(row).request;
    sampled_.push_back(in_row(row).id);
    settings.push_back(request.sampler().settings());
    choices[choice_word(offsetof(SamplerChoice, token), row, rows)] = request.tokens().back();
    choices[choice_word(offsetof(SamplerChoice, random_state), row, rows)] = request.sampler().random_state();
  }
  const Executable::Sampler& sampler = model.model.executable().sampler.value();
  model.model.device().write({(*state)[sampler.settings], (*state)[sampler.choice]},
                             {Blob::borrow(settings.data(), std::span(settings).size_bytes()),
                              Blob::borrow(choices.data(), std::span(choices).size_bytes())});
}

Region DecoderState::chosen_tokens(int64_t rows) const {
  return (*state)[model.model.executable().sampler.value().choice].slice(0, rows * size_of(DType::I64));
}

}  // namespace rlxc
