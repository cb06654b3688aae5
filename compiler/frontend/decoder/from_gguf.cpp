// GGUF files, as llama.cpp's converter writes them.

#include "compiler/frontend/decoder/description.h"
#include "compiler/frontend/decoder/families/families.h"
#include "compiler/frontend/decoder/gguf.h"
#include "runtime/tokenizer/gguf_vocabulary.h"

namespace rlxc::decoder {
namespace {

std::string tokenizer_of(GgufFile& file, const JsonReader& settings) {
  const auto key = [](const char* name) { return std::string("tokenizer.ggml.") + name; };
  const auto id = [&](const char* name) {
    return settings[key(name)].absent() ? std::nullopt : std::optional(settings[key(name)].count());
  };
  const auto flag = [&](const char* name) {
    return settings[key(name)].absent() ? std::nullopt : std::optional(settings[key(name)].flag());
  };
  GgufVocabulary vocabulary{.model = settings[key("model")].text(),
                            .pre = settings[key("pre")].text(""),
                            .tokens = file.string_lists[key("tokens")],
                            .merges = file.string_lists[key("merges")],
                            .bos = id("bos_token_id"),
                            .eos = id("eos_token_id"),
                            .unknown = id("unknown_token_id"),
                            .add_bos = flag("add_bos_token"),
                            .add_eos = flag("add_eos_token"),
                            .add_space_prefix = flag("add_space_prefix")};
  const Array &scores = file.number_lists[key("scores")], &types = file.number_lists[key("token_type")];
  for (int64_t i = 0; i < scores.size(); ++i) vocabulary.scores.push_back(static_cast<float>(scores.get(i).real));
  for (int64_t i = 0; i < types.size(); ++i)
    vocabulary.token_types.push_back(static_cast<int32_t>(types.get(i).integer));
  return tokenizer_json(vocabulary);
}

}  // namespace

Description describe_gguf(const std::string& path, const Warn& warn) {
  GgufFile file = read_gguf(path);
  const JsonReader settings(file.metadata);
  const JsonReader architecture = settings["general.architecture"];
  if (architecture.text().empty()) throw architecture.malformed("a name");
  Description model{.checkpoint = std::move(file.checkpoint)};
  model.spec = describe_model({settings, model.checkpoint, architecture.text()});

  for (const char* end : {"eos", "eot", "eom"}) {
    for (const int64_t id : read_token_ids(settings[fmt::format("tokenizer.ggml.{}_token_id", end)]))
      model.stop_tokens.push_back(id);
  }
  if (!file.string_lists.contains("tokenizer.ggml.tokens")) return model;
  try {
    model.tokenizer = Blob::copy(tokenizer_of(file, settings));
  } catch (const Error& error) {
    warn(fmt::format("{}; so this model takes only token ids", error.cause()));
  }
  return model;
}

}  // namespace rlxc::decoder
