#include "runtime/generate/generator.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/executable/decoder_interface.h"
#include "runtime/session/world.h"

namespace rlxc {
namespace {

// Enough rows to make the most of each weight, and few enough to keep the activations in cache.
constexpr int64_t kChunkTokens = 256;
// A GPU needs more to fill its processors, and gets them if their activations fit in this much of its memory.
constexpr int64_t kMostChunkTokens = 2048, kMostChunkBytes = 384 << 20;
// A CPU gains from longer chunks where their tokens are spread over many experts. Those models are large, so the share
// of memory that this allows is enough for them, and keeps a small model small.
constexpr int64_t kWeightsPerChunkByte = 16;

}  // namespace

Generator::Generator(const LanguageModel& model, Ints prompt, const GenerationOptions& options)
    : model_(model),
      source_(model, std::move(prompt), options.features),
      continuation_(model, source_.prompt(), options),
      prompt_(source_.prompt()),
      inputs_{{model.token_input, {DType::I64, {1, 1}, {}}}} {
  chunk_tokens_ = std::min({kMostChunkTokens, std::ssize(prompt_), model.most_tokens});
  const int64_t capacity = std::ssize(prompt_) + continuation_.most_steps() - 1, longest_chunk = chunk_tokens_;
  allocate(capacity);
  size_chunks();
  if (chunk_tokens_ < longest_chunk) allocate(capacity);  // A window's cache has room for a chunk.
  // Twice, since an arena may grow in the first round and drop what was recorded.
  record();
  record();
}

int64_t Generator::cache_bytes(const LanguageModel& model, const Continuation& request) {
  const Executable& executable = model.model.executable();
  Bindings room = {{kCapacitySetting, request.prompt_size() + request.most_steps() - 1},
                   {kSourceSetting, request.prompt_size()},
                   {kChunkSetting, std::min({kMostChunkTokens, request.prompt_size(), model.most_tokens})}};
  for (const Symbol& symbol : executable.symbols) room.emplace(symbol.name, symbol.range.min);
  int64_t bytes = 0;
  for (const int id : values_in(executable, Executable::Storage::State))
    bytes += executable.values[id].type.bytes().evaluate(room);
  return bytes;
}

void Generator::allocate(int64_t capacity) {
  const Model& model = model_.model;
  contexts_.clear();
  state_ = nullptr;
  room_ = source_.extents();
  room_[kCapacitySetting] = capacity;
  if (std::ranges::count(model.executable().symbols, kChunkSetting, &Symbol::name) > 0)
    room_[kChunkSetting] = chunk_tokens_;
  state_ = std::make_shared<const State>(model, room_);
  if (const auto& sampler = model.executable().sampler; sampler && continuation_.is_plain()) {
    const Sampler& on_host = continuation_.sampler();
    ending_ = {.method = on_host.method(), .gives_outputs = continuation_.reports_logits(), .checks_buffers = false};
    SamplerSettings settings = on_host.settings();
    SamplerChoice first{.random_state = on_host.random_state()};
    const Region choice = state_->region(sampler->choice, {});
    model.device().write({state_->region(sampler->settings, {}), choice},
                         {Blob::borrow(&settings, sizeof settings), Blob::borrow(&first, sizeof first)});
    // Ranks agree on each token before they go on, and a model in training may change between two steps.
    if (World::current().size == 1 && model.sources.empty()) {
      last_token_ = {choice.slice(offsetof(SamplerChoice, token), sizeof first.token)};
    }
  }
  for (size_t i = 0; i < (last_token_.empty() ? 1 : 2); ++i) {
    Context& context = contexts_.emplace_back(model, state_);
    for (const auto& [name, value] : room_) context.set(name, value);
  }
}

void Generator::size_chunks() {
  const auto bytes_for = [&](int64_t tokens) {
    point_at(contexts_[0], std::span(prompt_).first(tokens), true);
    contexts_[0].bind(inputs_);
    return arena_bytes(model_.model.executable(), contexts_[0].bindings());
  };
  const Model& model = model_.model;
  int64_t stored = 0;
  for (const Executable::Value& value : model.executable().values) {
    if (value.storage == Executable::Storage::Weight) stored += value.type.bytes().evaluate({});
  }
  const int64_t most =
      model.device().is_host() ? std::min(stored / kWeightsPerChunkByte, kMostChunkBytes) : kMostChunkBytes;
  while (chunk_tokens_ > kChunkTokens && bytes_for(chunk_tokens_) > most) {
    chunk_tokens_ = static_cast<int64_t>(std::bit_floor<uint64_t>(chunk_tokens_ - 1));
  }
  activation_bytes_ = bytes_for(chunk_tokens_);
}

void Generator::record() {
  for_chunks([&](bool /*is_last*/) { contexts_[0].prepare(inputs_); });
  for (Context& context : contexts_) {
    point_at(context, {&token_, 1}, true);
    context.prepare(inputs_, last_token_);
  }
}

void Generator::point_at(Context& context, std::span<int64_t> tokens, bool chooses) {
  Array& ids = inputs_.begin()->second;
  ids.shape[1] = std::ssize(tokens);
  ids.data = Blob::borrow(tokens.data(), tokens.size_bytes());
  context.set(kSkippedSetting, std::ssize(tokens) - chooses);
  context.end_with(chooses ? ending_ : Context::Ending{.gives_outputs = false});
}

void Generator::for_chunks(const std::function<void(bool)>& action) {
  for (std::span rest(prompt_); !rest.empty();) {
    const size_t size = std::min(std::ssize(rest), chunk_tokens_);
    point_at(contexts_[0], rest.first(size), size == rest.size());
    action(size == rest.size());
    rest = rest.subspan(size);
  }
}

void Generator::start_step() {
  Context& context = context_of(started_);
  const auto start = [&](const Context::Buffers& buffers, const Context* after) {
    context.set(kPositionSetting, position_);
    context.start(inputs_, buffers, after);
    position_ += inputs_.begin()->second.shape[1];
  };
  if (started_ == 0) {
    source_.encode(state_, room_);
    prompt_ = source_.prompt();
    for_chunks([&](bool is_last) {
      start({}, nullptr);
      if (!is_last) context.wait();
    });
  } else {
    point_at(context, {&token_, 1}, true);
    start(last_token_, last_token_.empty() ? nullptr : &context_of(started_ - 1));
  }
  ++started_;
}

std::optional<NewToken> Generator::next() {
  if (finish() != Finish::None || has_failed_) {
    contexts_.clear();  // This waits for a step that was queued in vain.
    state_ = nullptr;
    return {};
  }
  has_failed_ = true;  // If the step throws, there is no going on.
  while (started_ < std::min(finished_ + std::ssize(contexts_), continuation_.most_steps())) start_step();
  const std::span<const Array> outputs = context_of(finished_++).wait();

  std::span<const float> logits;
  if (ending_.gives_outputs) {
    const Blob& row = outputs[model_.logits_output].data;
    logits = {reinterpret_cast<const float*>(row.data()), row.size() / sizeof(float)};
  }
  SamplerChoice choice{};
  if (ending_.method) std::memcpy(&choice, outputs.back().data.data(), sizeof choice);
  // Ranks must never part ways.
  token_ = World::current().from_rank_zero(ending_.method ? Sampler::token_of(choice) : continuation_.pick(logits));
  has_failed_ = false;
  return continuation_.accept(token_, logits);
}

}  // namespace rlxc
