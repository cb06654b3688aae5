#include "runtime/tokenizer/tokenizer.h"

#include "runtime/tokenizer/added_tokens.h"
#include "runtime/tokenizer/bpe.h"
#include "runtime/tokenizer/detokenizer.h"
#include "runtime/tokenizer/normalizer.h"
#include "runtime/tokenizer/pre_tokenizer.h"
#include "runtime/tokenizer/unicode.h"

namespace rlxc {

// The tokens that the post-processor puts around a text.
struct Surroundings {
  void read(const JsonReader& processor) {
    if (processor.absent()) return;
    const JsonReader type = processor["type"];
    if (type.text() == "Sequence") {
      for (const JsonReader& step : processor["processors"].list()) read(step);
    } else if (type.text() == "ByteLevel") {
      processor.skip({"add_prefix_space", "trim_offsets", "use_regex"});  // They move offsets, never ids.
    } else if (type.text() == "TemplateProcessing" && !has_text) {
      read_template(processor);
    } else {
      throw type.unsupported();
    }
  }

  void read_template(const JsonReader& processor) {
    for (const JsonReader& item : processor["single"].list()) {
      if (const JsonReader text = item["Sequence"]; !text.absent()) {
        if (text["id"].text() != "A" || std::exchange(has_text, true)) throw text.unsupported();
        continue;
      }
      for (const JsonReader& id : processor["special_tokens"][item["SpecialToken"]["id"].text()]["ids"].list()) {
        (has_text ? after : before).push_back(id.integer(kTokenIds));
      }
    }
    if (!has_text) throw processor["single"].malformed("a template with a place for the text");
    processor.skip({"single", "pair", "special_tokens"});  // The rest is for pairs of texts.
  }

  std::vector<int64_t> before, after;
  bool has_text = false;
};

struct Tokenizer::Pipeline {
  explicit Pipeline(TokenizerFile& file)
      : model(file),
        normalizer(file.root["normalizer"]),
        added(file.root["added_tokens"], model, normalizer),
        pre_tokenizer(file.root["pre_tokenizer"]),
        detokenizer(file.root["decoder"], added.respell(model.spellings())) {
    surroundings.read(file.root["post_processor"]);
    // A fine-tuning run leaves the last two in the file. Like transformers, a prompt ignores them.
    file.root.skip({"version", "truncation", "padding"});
    file.root.refuse_unread();
  }

  // A stretch of text between the added tokens that are matched before normalizing.
  void encode(std::string_view text, bool starts_text, std::vector<int64_t>& ids) const {
    const std::string normalized = normalizer.apply(text);
    for (const Stretch& stretch : added.split_normalized(normalized)) {
      if (stretch.token) {
        ids.push_back(*stretch.token);
      } else {
        for (const std::string& word : pre_tokenizer.split(stretch.text, starts_text)) model.encode(word, ids);
      }
      starts_text = false;
    }
  }

  Bpe model;
  Normalizer normalizer;
  AddedTokens added;
  PreTokenizer pre_tokenizer;
  Detokenizer detokenizer;
  Surroundings surroundings;
};

Tokenizer::Tokenizer(std::string_view tokenizer_json, std::string_view config_json) try {
  const JsonReader config(parse_json(config_json));
  TokenizerFile file(tokenizer_json, config);
  pipeline_ = std::make_shared<const Pipeline>(file);

  // transformers 4 let the first two rewrite the template of some classes, and 5 never does.
  const auto compare = [&](const char* key, bool actual) {
    if (config[key].flag(actual) == actual) return;
    warnings_.push_back(
        fmt::format("tokenizer_config.json has {} = {}, but tokenizer.json decides; change that file if it is wrong",
                    key, !actual));
  };
  compare("add_bos_token", !pipeline_->surroundings.before.empty());
  compare("add_eos_token", !pipeline_->surroundings.after.empty());
  compare("fix_mistral_regex", false);
} catch (const Error& error) {
  throw error.within("tokenizer");
}

std::vector<int64_t> Tokenizer::encode(std::string_view text) const {
  if (const size_t valid = valid_utf8_size(text); valid < text.size()) {
    throw Error("the text is not UTF-8 at byte {}", valid).fix("convert it to UTF-8, for example with iconv");
  }
  std::vector<int64_t> ids = pipeline_->surroundings.before;
  bool starts_text = true;
  for (const Stretch& stretch : pipeline_->added.split_raw(text)) {
    if (stretch.token) {
      ids.push_back(*stretch.token);
    } else {
      pipeline_->encode(stretch.text, starts_text, ids);
    }
    starts_text = false;
  }
  ids.insert(ids.end(), pipeline_->surroundings.after.begin(), pipeline_->surroundings.after.end());
  return ids;
}

std::shared_ptr<const Detokenizer> Tokenizer::detokenizer() const { return {pipeline_, &pipeline_->detokenizer}; }

}  // namespace rlxc
