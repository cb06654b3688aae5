#include <algorithm>

#include "cli/common/inputs.h"
#include "cli/common/output.h"
#include "cli/common/ranks.h"
#include "cli/common/standard_streams.h"
#include "cli/common/text_input.h"
#include "runtime/base/npy.h"
#include "runtime/base/output_file.h"
#include "runtime/grammar/json_schema.h"
#include "runtime/session/world.h"

namespace rlxc::cli {
namespace {

void print_now(std::string_view text) {
  fmt::print("{}", text);
  flush_output();
}

double per_second(size_t tokens, double milliseconds) {
  return tokens == 0 ? 0 : 1000 * static_cast<double>(tokens) / milliseconds;
}

Sampling choose_sampling(const Options& options, const LanguageModel& model) {
  if (!model.sampling) return options.sampling.over({});
  if (options.uses_model_defaults) return options.sampling.over(*model.sampling);
  if (!options.sampling.temperature) {
    const auto [temperature, top_k, top_p, min_p] = *model.sampling;
    options.warn(
        fmt::format("decoding greedily, though the model suggests temperature = {:g}, top_k = {}, top_p = {:g}, "
                    "min_p = {:g}; choose with --temperature or --model-defaults",
                    temperature, top_k, top_p, min_p));
  }
  return options.sampling.over({});
}

Json listed(std::span<const Logprob> logprobs) {
  Json top = Json::array();
  for (const auto [token, value] : logprobs.subspan(1)) top.push_back({{"token", token}, {"logprob", value}});
  return {{"logprob", logprobs[0].value}, {"top", top}};
}

}  // namespace

void generate(const Options& given, const CompilerCommands* compiler) {
  Options options = given;
  if (options.tensor_parallel == 0) options.tensor_parallel = World::current().size;  // There is no batch to divide.
  options.generation.wants_logits = !options.output.empty();
  const Stopwatch loading;
  CacheOutcome cache;
  const Loaded loaded = open_model(options, compiler, cache);
  const LanguageModel model(loaded.model);
  const Ints prompt = options.prompts.empty() ? options.tokens : model.encode(options.prompts[0]);
  if (!options.prompts.empty()) std::ranges::for_each(model.tokenizer()->warnings(), options.warn);
  static_cast<Sampling&>(options.generation) = choose_sampling(options, model);
  if (!options.schema.empty())
    options.generation.grammar = std::make_shared<const Grammar>(json_grammar(read_json(options.schema)));
  if (!options.features.empty()) options.generation.features = read_array(options.features, nullptr);
  const GenerationOptions& limits = options.generation;
  check_ranks_agree(
      "prompts or in when they stop",
      fmt::format("{};{};{};{};{};{};{}", join(prompt), limits.max_tokens, limits.ignore_eos, join(limits.stop_tokens),
                  join(model.stop_tokens), join(limits.stop_strings), limits.grammar != nullptr));
  Generator generator(model, prompt, options.generation);
  std::optional<OutputFile> logits_file;  // Opened first, so that a bad path costs no run.
  if (!options.output.empty()) logits_file.emplace(options.output);
  const double load_ms = loading.milliseconds();

  Ints tokens;
  std::string text, logits;
  Json logprobs = Json::array();
  double prefill_ms = 0, decode_ms = 0;
  for (Stopwatch stopwatch; const std::optional<NewToken> step = generator.next(); stopwatch = {}) {
    (tokens.empty() ? prefill_ms : decode_ms) += stopwatch.milliseconds();
    if (!options.json)
      print_now(model.tokenizer() ? step->text : fmt::format("{}{}", tokens.empty() ? "" : ",", step->token));
    if (logits_file) logits.append(reinterpret_cast<const char*>(step->logits.data()), step->logits.size_bytes());
    tokens.push_back(step->token);
    text += step->text;
    if (!step->logprobs.empty()) logprobs.push_back(listed(step->logprobs));
  }
  if (logits_file) {
    logits_file->write(
        npy_bytes({DType::F32, {std::ssize(tokens), model.vocabulary}, Blob::borrow(logits.data(), logits.size())}));
    logits_file->commit();
  }

  constexpr const char* kEnds[] = {"", "stop", "length", "context"};
  if (!options.json) {
    print_now("\n");
    if (generator.finish() == Finish::Context)
      options.warn(fmt::format("the context of {} tokens is full", model.context));
    return;
  }
  Json report = {{"tokens", tokens},
                 {"text", text},
                 {"prompt_tokens", prompt},
                 {"finish_reason", kEnds[static_cast<int>(generator.finish())]},
                 {"prefill_tokens_per_s", per_second(tokens.empty() ? 0 : prompt.size(), prefill_ms)},
                 {"decode_tokens_per_s", per_second(std::max<size_t>(tokens.size(), 1) - 1, decode_ms)},
                 {"target", loaded.model.executable().target},
                 {"cache", cache.state},
                 {"compile_ms", load_ms}};
  if (loaded.model.encoder) report["start_tokens"] = generator.prompt();
  if (limits.logprobs) report["logprobs"] = logprobs;
  print_now(json_text(report));
}

}  // namespace rlxc::cli
