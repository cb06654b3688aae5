#include "runtime/generate/generator.h"

#include <algorithm>

#include "runtime/executable/decoder_interface.h"
#include "runtime/session/world.h"

namespace rlxc {
namespace {

// Enough rows to make the most of each weight, and few enough to keep the activations in cache.
constexpr int64_t kChunkTokens = 256;
constexpr size_t kTextRoom = 1024;

void check_tokens(const Ints& tokens, std::string_view where, int64_t vocabulary) {
  for (const int64_t token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    throw Error("the token {} in {} is outside the vocabulary of {}", token, where, vocabulary)
        .fix("use ids from 0 to {}, from the model's own tokenizer", vocabulary - 1);
  }
}

}  // namespace

Generator::Generator(const LanguageModel& model, Ints prompt, const GenerationOptions& options)
    : model_(model),
      prompt_(std::move(prompt)),
      stop_tokens_(options.stop_tokens),
      last_position_(std::ssize(prompt_) - 1 + std::clamp<int64_t>(options.max_tokens, 0, model.context + 1)),
      context_(model.model),
      inputs_{{model.token_input, {DType::I64, {1, 1}, {}}}},
      sampler_(options, model.vocabulary) {
  if (prompt_.empty()) throw Error("the prompt has no tokens").fix("give at least one");
  if (std::ssize(prompt_) > model.context) {
    throw Error("the prompt has {} tokens, and the model's context holds {}", prompt_.size(), model.context)
        .fix("shorten the prompt");
  }
  if (options.max_tokens < 0) throw Error("cannot make {} tokens", options.max_tokens).fix("ask for 0 or more");
  check_tokens(prompt_, "the prompt", model.vocabulary);
  check_tokens(stop_tokens_, "the stop tokens", model.vocabulary);
  if (!options.ignore_eos) stop_tokens_.insert(stop_tokens_.end(), model.stop_tokens.begin(), model.stop_tokens.end());
  if (options.max_tokens == 0) end_ = End::Length;
  if (model.tokenizer()) stream_.emplace(*model.tokenizer(), prompt_);
  text_.reserve(kTextRoom);

  // Twice, since the arena may grow in the first round and drop what was recorded.
  context_.set(kCapacitySetting, std::min(last_position_, model.context));
  for (int round = 0; round < 2; ++round) {
    for_chunks([&] { context_.prepare(inputs_); });
    point_at({&token_, 1}, true);
    context_.prepare(inputs_);
  }
}

void Generator::point_at(std::span<int64_t> tokens, bool wants_logits) {
  Array& ids = inputs_.begin()->second;
  ids.shape[1] = std::ssize(tokens);
  ids.data = Blob::borrow(tokens.data(), tokens.size_bytes());
  context_.set(kSkippedSetting, std::ssize(tokens) - wants_logits);
}

void Generator::for_chunks(const std::function<void()>& action) {
  for (std::span rest(prompt_); !rest.empty();) {
    const size_t size = std::min({std::ssize(rest), kChunkTokens, model_.most_tokens});
    point_at(rest.first(size), size == rest.size());
    action();
    rest = rest.subspan(size);
  }
}

std::span<const float> Generator::run() {
  context_.set(kPositionSetting, position_);
  const Array& logits = context_.run(inputs_)[model_.logits_output];
  position_ += inputs_.begin()->second.shape[1];
  return {reinterpret_cast<const float*>(logits.data.data()), logits.data.size() / sizeof(float)};
}

std::optional<Generator::Step> Generator::next() {
  if (end_ != End::None) return {};
  end_ = End::Stop;  // If the step throws, there is no going on.
  std::span<const float> logits;
  if (position_ == 0) {
    for_chunks([&] { logits = run(); });
  } else {
    point_at({&token_, 1}, true);
    logits = run();
  }
  token_ = World::current().from_rank_zero(sampler_.pick(logits));  // Ranks must never part ways.

  if (std::ranges::count(stop_tokens_, token_) == 0) {
    end_ = position_ == last_position_ ? End::Length : position_ == model_.context ? End::Context : End::None;
  }
  text_ = stream_ && end_ != End::Stop ? stream_->push(token_) : "";
  if (stream_ && end_ != End::None) text_ += stream_->finish();
  return Step{token_, text_, logits};
}

}  // namespace rlxc
