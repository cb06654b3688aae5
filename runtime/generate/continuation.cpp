#include "runtime/generate/continuation.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "runtime/session/world.h"

namespace rlxc {
namespace {

constexpr size_t kTextRoom = 1024;
constexpr int64_t kMostLogprobs = 20;

uint64_t seed_for(const GenerationOptions& options) {
  std::random_device entropy;
  return World::current().from_rank_zero(options.seed.value_or(std::uniform_int_distribution<uint64_t>()(entropy)));
}

std::vector<std::string> all_stop_strings(const LanguageModel& model, const GenerationOptions& options) {
  std::vector<std::string> strings = options.stop_strings;
  if (!options.ignore_eos) strings.insert(strings.end(), model.stop_strings.begin(), model.stop_strings.end());
  if (!strings.empty()) model.require_tokenizer();
  return strings;
}

}  // namespace

Continuation::Continuation(const LanguageModel& model, Ints prompt, const GenerationOptions& options)
    : model_(model),
      tokens_(std::move(prompt)),
      stop_tokens_(options.stop_tokens),
      prompt_size_(std::ssize(tokens_)),
      max_tokens_(options.max_tokens),
      sampler_(options, model.vocabulary, seed_for(options)),
      rules_(model.rules.with(options.penalties, model.vocabulary)),
      wants_logits_(options.wants_logits),
      is_plain_(rules_.empty() && !options.grammar && (options.min_p == 0 || options.temperature == 0)),
      stop_strings_(all_stop_strings(model, options)) {
  model.check_prompt(tokens_);
  if (options.max_tokens < 0) throw Error("cannot make {} tokens", options.max_tokens).fix("ask for 0 or more");
  model.check_tokens(stop_tokens_, "the stop tokens");
  if (!options.ignore_eos) stop_tokens_.insert(stop_tokens_.end(), model.stop_tokens.begin(), model.stop_tokens.end());
  if (options.max_tokens == 0) finish_ = Finish::Length;
  most_steps_ = std::clamp<int64_t>(max_tokens_, 1, model.context - prompt_size_ + 1);

  if (options.logprobs && (*options.logprobs < 0 || *options.logprobs > kMostLogprobs)) {
    throw Error("cannot list the {} likeliest tokens", *options.logprobs).fix("ask for 0 to {}", kMostLogprobs);
  }
  if (options.logprobs) logprobs_.resize(1 + std::min(*options.logprobs, model.vocabulary));
  if (options.grammar) {
    model.require_tokenizer();
    matcher_.emplace(options.grammar);
  }
  if (model.tokenizer()) stream_.emplace(*model.tokenizer(), tokens_, options.shows_special);
  piece_.reserve(kTextRoom);
  tokens_.reserve(prompt_size_ + most_steps_);
}

void Continuation::apply_grammar() {
  const std::vector<bool>& allowed = matcher_->allowed(model_.sorted_tokens());
  std::vector<float> stops;
  for (const int64_t token : stop_tokens_) stops.push_back(matcher_->may_end() ? adjusted_[token] : -INFINITY);
  for (size_t token = 0; token < adjusted_.size(); ++token)
    adjusted_[token] = allowed[token] ? adjusted_[token] : -INFINITY;
  for (size_t i = 0; i < stops.size(); ++i) adjusted_[stop_tokens_[i]] = stops[i];
  if (std::ranges::all_of(adjusted_, [](float logit) { return logit == -INFINITY; })) {
    throw Error("no token can continue the text within the schema").fix("loosen the schema, or the model's rules");
  }
}

int64_t Continuation::pick(std::span<const float> logits) {
  if (rules_.empty() && !matcher_) return sampler_.pick(logits);
  adjusted_.resize(logits.size());
  rules_.apply(tokens_, made(), logits, adjusted_);
  if (matcher_) apply_grammar();
  return sampler_.pick(adjusted_);
}

void Continuation::find_logprobs(int64_t token, std::span<const float> logits) {
  const float largest = std::ranges::max(logits);
  const std::span top = std::span(logprobs_).subspan(1);
  std::ranges::fill(top, Logprob{0, -INFINITY});
  double sum = 0;
  for (int64_t id = 0; id < std::ssize(logits); ++id) {
    sum += std::exp(logits[id] - largest);
    if (top.empty() || logits[id] <= top.back().value) continue;
    top.back() = {id, logits[id]};
    const auto place = std::ranges::upper_bound(top.first(top.size() - 1), logits[id], std::greater(), &Logprob::value);
    std::rotate(place, top.end() - 1, top.end());
  }
  logprobs_[0] = {token, logits[token]};
  for (Logprob& each : logprobs_) each.value = each.value - largest - static_cast<float>(std::log(sum));
}

NewToken Continuation::accept(int64_t token, std::span<const float> logits) {
  tokens_.push_back(token);
  const bool is_stop_token = std::ranges::count(stop_tokens_, token) > 0;
  if (matcher_ && !is_stop_token) matcher_->advance(model_.require_tokenizer().bytes_of(token));
  if (is_stop_token || (matcher_ && matcher_->must_end())) {
    finish_ = Finish::Stop;
  } else if (made() == most_steps_) {
    finish_ = made() == max_tokens_ ? Finish::Length : Finish::Context;
  }
  piece_ = stream_ && !is_stop_token ? stream_->push(token) : "";
  if (stream_ && finish_ != Finish::None) piece_ += stream_->finish();
  const std::string_view text = stop_strings_.push(piece_, finish_ != Finish::None);
  if (stop_strings_.has_stopped()) finish_ = Finish::Stop;
  if (!logprobs_.empty()) find_logprobs(token, logits);
  return {token, text, wants_logits_ ? logits : std::span<const float>(), logprobs_};
}

}  // namespace rlxc
