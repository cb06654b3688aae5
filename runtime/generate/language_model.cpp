#include "runtime/generate/language_model.h"

#include <algorithm>

#include "runtime/base/json.h"
#include "runtime/executable/decoder_ports.h"

namespace rlxc {
namespace {

// Under the keys of a folder or of a GGUF file. Only transformers has a top-k where the model names none.
Sampling read_sampling(const JsonReader& settings) {
  const bool is_gguf = settings["do_sample"].absent();
  const auto number = [&](const std::string& key, double otherwise) {
    const JsonReader given = settings[is_gguf ? "general.sampling." + key : key];
    return given.value().is_number() ? given.real() : otherwise;
  };
  return {number(is_gguf ? "temp" : "temperature", 1),
          static_cast<int64_t>(std::clamp<double>(number("top_k", is_gguf ? 0 : 50), 0, INT32_MAX)), number("top_p", 1),
          number("min_p", 0)};
}

void read_generation(const Blob& sidecar, LanguageModel& model) try {
  const JsonReader generation(
      parse_json(sidecar.view()),
      {"correct it in the model's generation_config.json, and compile the model again",
       "remove it from the model's generation_config.json or config.json, and compile it again"});
  if (generation["version"].positive() > 2) throw Error("they are of a later version").fix("upgrade rlxc");
  model.stop_tokens = generation["stop_tokens"].integers({INT64_MIN, INT64_MAX});
  if (const JsonReader strings = generation["rules"]["stop_strings"]; !strings.absent()) {
    for (const JsonReader& each : strings.value().is_array() ? strings.list() : std::vector{strings}) {
      model.stop_strings.push_back(each.text());
    }
  }
  if (model.model.encoder) {
    for (const JsonReader& choices : generation["start"].list()) {
      model.start.push_back(choices.integers({0, model.vocabulary - 1}));
      if (model.start.back().empty()) throw choices.malformed("at least one token");
    }
  } else {
    generation["start"].expect(nullptr);
  }
  model.rules = LogitRules(generation["rules"], model.stop_tokens, model.vocabulary);
  if (!generation["sampling"].absent()) model.sampling = read_sampling(generation["sampling"]);
} catch (const Error& error) {
  throw error.within("the model's generation settings");
}

}  // namespace

LanguageModel::LanguageModel(const Model& model) : model(model) {
  const Executable& executable = model.executable();
  const std::optional<DecoderPorts> ports = find_decoder_ports(executable);
  if (!ports) {
    throw Error("the model is not a decoder with a cache, so it cannot generate")
        .fix(
            "give a GGUF file, a Hugging Face folder, also one of ONNX files, CK IR, or a package that was made from "
            "one");
  }
  token_input = executable.values[ports->tokens].name;
  logits_output = ports->logits;
  context = ports->context;
  const Shape& shape = executable.values[ports->tokens].type.shape;
  tokens = shape[1];
  for (const int id : values_in(executable, Executable::Storage::Setting)) {
    const Executable::Value& setting = executable.values[id];
    is_paged = is_paged || (setting.name == kPositionSetting && setting.type.shape.rank() > 0);
  }
  if (is_paged) most_sequences = shape[0].range().max;
  for (const Symbol& symbol : executable.symbols) {
    if (symbol.name == kShortContextSymbol) short_context = symbol.range.min;
  }
  vocabulary = ports->vocabulary;
  if (model.encoder) {
    const Executable& encoder = model.encoder->executable();
    takes_features =
        std::ranges::any_of(encoder.inputs, [&](int id) { return encoder.values[id].name == kFeaturesInput; });
  }
  FileWatch files;
  for (const auto& [name, bytes] : model.sidecars) files.add(bytes);
  files.check();
  if (model.sidecars.contains(kGenerationSidecar)) read_generation(model.sidecars.at(kGenerationSidecar), *this);

  try {
    tokenizer_ = Tokenizer::from_sidecars(model.sidecars);
  } catch (const Error& error) {
    no_tokenizer_ = error;
  }
  files.check();

  // Every token reads every weight, so there is nothing to gain from faulting them in one by one.
  for (const Region& constant : model.constants()) {
    if (constant.memory && model.device().is_host()) constant.bytes().populate();
  }
}

const Tokenizer& LanguageModel::require_tokenizer() const {
  if (!tokenizer_) throw Error(no_tokenizer_.value());
  return *tokenizer_;
}

// Beside features, a prompt is how the output starts, to which a tokenizer's template would add an end.
Ints LanguageModel::encode(std::string_view text) const {
  return takes_features ? require_tokenizer().encode_bare(text, true) : require_tokenizer().encode(text);
}

void LanguageModel::check_tokens(const Ints& tokens, std::string_view where) const {
  for (const int64_t token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    throw Error("the token {} in {} is outside the vocabulary of {}", token, where, vocabulary)
        .fix("use ids from 0 to {}, from the model's own tokenizer", vocabulary - 1);
  }
}

void LanguageModel::check_prompt(const Ints& tokens) const {
  if (tokens.empty()) throw Error("the prompt has no tokens").fix("give at least one");
  if (std::ssize(tokens) > context) {
    throw Error("the prompt has {} tokens, and the model's context holds {}", tokens.size(), context)
        .fix("shorten the prompt to at most {} tokens", context);
  }
  check_tokens(tokens, "the prompt");
}

const SortedTokens& LanguageModel::sorted_tokens() const {
  std::call_once(sorting_, [&] {
    std::vector<std::string> by_id(vocabulary);
    for (int64_t id = 0; id < vocabulary; ++id) by_id[id] = require_tokenizer().bytes_of(id);
    sorted_tokens_.emplace(std::move(by_id));
  });
  return sorted_tokens_.value();
}

}  // namespace rlxc
