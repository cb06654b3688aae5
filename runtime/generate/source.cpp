#include "runtime/generate/source.h"

#include <algorithm>

#include "runtime/executable/decoder_interface.h"
#include "runtime/session/context.h"

namespace rlxc {
namespace {

Array token_row(std::span<const int64_t> tokens) {
  Array row = Array::zeros(DType::I64, {1, std::ssize(tokens)});
  for (int64_t i = 0; i < row.size(); ++i) row.set(i, {.integer = tokens[i]});
  return row;
}

}  // namespace

Source::Source(const LanguageModel& model, Ints prompt, std::optional<Array> features)
    : model_(model), prompt_(std::move(prompt)) {
  if (features && !model.takes_features) throw Error("the model takes no features").fix("give it only a prompt");
  if (!model.model.encoder) return;
  if (model.takes_features) {
    if (!features) {
      throw Error("the model's encoder takes features, such as a spectrogram")
          .fix("give those that its feature extractor makes, with --features or `features=`");
    }
    take_features(std::move(*features));
  } else {
    model.check_prompt(prompt_);
    inputs_[kTokenInput] = token_row(std::exchange(prompt_, {}));
  }
  Context checked(*model.model.encoder);
  checked.bind(inputs_);
  if (checked.bindings().contains(kSourceSetting)) length_ = checked.bindings().at(kSourceSetting);
  if (!prompt_.empty()) return;
  for (const Ints& choices : model.start) {
    if (choices.size() > 1) chosen_tokens_ = prompt_.size();
    prompt_.push_back(choices[0]);
  }
}

// They may come without the axis of the batch. The copy outlasts the caller's.
void Source::take_features(Array features) {
  const Executable& encoder = model_.model.encoder->executable();
  if (std::ssize(features.shape) + 1 == encoder.values[encoder.inputs.at(0)].type.shape.rank())
    features.shape.insert(features.shape.begin(), 1);
  features.data = Blob::copy(features.data.view());
  inputs_[kFeaturesInput] = std::move(features);
}

void Source::encode(const std::shared_ptr<const State>& state, const Bindings& room) {
  if (inputs_.empty()) return;
  const Model& encoder = *model_.model.encoder;
  Context::Buffers buffers(inputs_.size());
  for (const Executable::Output& output : encoder.executable().outputs) buffers.push_back((*state)[output.name]);
  Context(encoder).run(std::exchange(inputs_, {}), {}, buffers);
  if (chosen_tokens_ > 0) choose_start(state, room);
}

// Each choice goes to the likeliest token.
void Source::choose_start(const std::shared_ptr<const State>& state, const Bindings& room) {
  Context context(model_.model, state);
  for (const auto& [name, value] : room) context.set(name, value);
  for (size_t position = 0; position < chosen_tokens_; ++position) {
    context.set(kPositionSetting, static_cast<int64_t>(position));
    const Array& logits = context.run({{model_.token_input, token_row({&prompt_[position], 1})}})[model_.logits_output];
    prompt_[position + 1] =
        std::ranges::max(model_.start[position + 1], {}, [&](int64_t token) { return logits.get(token).real; });
  }
}

}  // namespace rlxc
