#include "runtime/generate/generator.h"

namespace rlxc {

Generator::Generator(const LanguageModel& model, Ints prompt, const GenerationOptions& options)
    : engine_(&own_.emplace(model, EngineLimits{.sequences = 1, .cache_bytes = 0})) {
  begin(std::move(prompt), options);
}

Generator::Generator(Engine& engine, Ints prompt, const GenerationOptions& options) : engine_(&engine) {
  begin(std::move(prompt), options);
}

Generator::~Generator() {
  if (engine_) engine_->cancel(request_);
}

void Generator::begin(Ints prompt, const GenerationOptions& options) {
  request_ = engine_->add(std::move(prompt), options);
  take(engine_->prepare());
}

std::optional<NewToken> Generator::take(std::span<const Engine::Event> events) {
  if (events.empty()) return {};
  if (events.back().error) throw Error(*events.back().error);
  if (prompt_.empty()) prompt_.assign(events[0].prompt.begin(), events[0].prompt.end());
  finish_ = events[0].finish;
  return events[0].made;
}

std::optional<NewToken> Generator::next() {
  Engine* engine = std::exchange(engine_, nullptr);  // If a step throws, there is no going on.
  if (!engine || finish_ != Finish::None) {
    own_.reset();  // This waits for a step that was queued in vain.
    return {};
  }
  std::optional<NewToken> made;
  while (!made) made = take(engine->step());
  engine_ = engine;
  return made;
}

}  // namespace rlxc
