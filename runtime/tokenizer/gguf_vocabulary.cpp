#include "runtime/tokenizer/gguf_vocabulary.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "runtime/base/text.h"
#include "runtime/tokenizer/tokenizer_file.h"
#include "runtime/tokenizer/unicode.h"

namespace rlxc {
namespace {

using Json = nlohmann::json;
using TokenSet = std::unordered_set<std::string_view>;

enum class TokenType : uint8_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

constexpr size_t kMaxPieceBytes = 4096;  // Deriving merges is quadratic in it.

// What `tokenizer.ggml.pre` stands for.
struct WordSplitting {
  std::vector<std::string_view> names, patterns;
  bool whole_words = false, adds_bos = false, composes = false;
};

const WordSplitting& word_splitting(std::string_view name) {
  constexpr std::string_view kGpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  constexpr std::string_view kLlama3 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                       R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  constexpr std::string_view kQwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                      R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  constexpr std::string_view kTekken =
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
      R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
      R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  static const std::vector<WordSplitting> known = {
      {{"default"}, {R"([\p{P}\$\+<=>\^~\|]+)", kGpt2, R"(\p{N}+)", "[0-9][0-9][0-9]"}},
      {{"gpt-2"}, {kGpt2}},
      {{"smollm", "starcoder"}, {R"(\p{N})", kGpt2}},
      {.names = {"llama-bpe", "llama3", "llama-v3"}, .patterns = {kLlama3}, .whole_words = true, .adds_bos = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwen2}, .composes = true},
      {.names = {"tekken"}, .patterns = {kTekken}, .whole_words = true, .adds_bos = true},
  };
  for (const WordSplitting& splitting : known) {
    if (std::ranges::count(splitting.names, name) > 0) return splitting;
  }
  throw Error("tokenizer.ggml.pre = {:.80} is not supported", quote(name))
      .fix("use a model with one of: {}", join(known, ", ", [](const auto& each) { return join(each.names); }));
}

template <class... Args>
Error damaged_vocabulary(fmt::format_string<Args...> text, Args&&... args) {
  return Error(text, std::forward<Args>(args)...).fix("download or convert the GGUF file again");
}

void check_lists(const GgufVocabulary& v) {
  if (v.tokens.empty()) throw damaged_vocabulary("tokenizer.ggml.tokens is missing");
  for (const auto& [key, size] : {std::pair("scores", v.scores.size()), {"token_type", v.token_types.size()}}) {
    if (size != 0 && size != v.tokens.size()) {
      throw damaged_vocabulary("tokenizer.ggml.{} has {} entries for {} tokens", key, size, v.tokens.size());
    }
  }
  if (std::ranges::any_of(v.scores, [](float score) { return std::isnan(score); })) {
    throw damaged_vocabulary("tokenizer.ggml.scores holds a NaN");
  }
  for (const auto* list : {&v.tokens, &v.merges}) {
    for (const std::string_view text : *list) {
      if (valid_utf8_size(text) < text.size()) throw damaged_vocabulary("the token {:.80} is not UTF-8", quote(text));
    }
  }
}

bool has_type(const GgufVocabulary& v, size_t id, TokenType type) {
  return v.token_types.empty() ? type == TokenType::Normal : v.token_types[id] == static_cast<int32_t>(type);
}

std::string_view token_at(const GgufVocabulary& v, std::optional<int64_t> id, std::string_view role) {
  if (id && *id >= 0 && *id < std::ssize(v.tokens)) return v.tokens[*id];
  throw damaged_vocabulary("tokenizer.ggml.{}_token_id is missing or is not one of {} tokens", role, v.tokens.size());
}

Json added_tokens(const GgufVocabulary& v) {
  Json tokens = Json::array();
  const std::vector<int64_t> stops = stop_tokens_by_text(v.tokens);
  for (size_t id = 0; id < v.tokens.size(); ++id) {
    const bool is_stop =
        std::ranges::binary_search(stops, static_cast<int64_t>(id)) && !has_type(v, id, TokenType::Unused);
    const bool special = is_stop || has_type(v, id, TokenType::Control) || has_type(v, id, TokenType::Unknown);
    if (v.tokens[id].empty() || !(special || has_type(v, id, TokenType::UserDefined))) continue;
    Json token = {{"id", id}, {"content", v.tokens[id]}, {"special", special}};
    for (const char* flag : {"single_word", "lstrip", "rstrip", "normalized"}) token[flag] = false;
    tokens.push_back(std::move(token));
  }
  return tokens;
}

Json post_processor(const GgufVocabulary& v, std::optional<int64_t> bos, std::optional<int64_t> eos, bool adds_bos) {
  Json items = Json::array(), tokens = Json::object();
  const auto add_item = [&](const char* kind, const char* id) {
    items.emplace_back()[kind] = {{"id", id}, {"type_id", 0}};
  };
  const auto add_token = [&](const char* role, std::optional<int64_t> id) {
    const std::string_view token = token_at(v, id, role);
    tokens[role] = {{"id", role}, {"ids", Json::array({*id})}, {"tokens", Json::array({token})}};
    add_item("SpecialToken", role);
  };
  if (v.add_bos.value_or(adds_bos)) add_token("bos", bos);
  add_item("Sequence", "A");
  if (v.add_eos.value_or(false)) add_token("eos", eos);
  Json processor = {{"type", "TemplateProcessing"}, {"single", items}, {"special_tokens", tokens}};
  add_item("Sequence", "B");  // The format requires a template for pairs.
  processor["pair"] = items;
  return processor;
}

Json sequence(const char* key, const Json& steps) { return {{"type", "Sequence"}, {key, steps}}; }

Json replacing(const char* from, const char* to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

Json byte_level_settings(const GgufVocabulary& v) {
  if (v.merges.empty()) throw damaged_vocabulary("tokenizer.ggml.merges is missing");
  // `add_space_prefix` is not read: llama.cpp applies it to SentencePiece alone.
  const WordSplitting& splitting = word_splitting(v.pre.empty() ? "default" : v.pre);
  const Json bytes = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  Json steps = Json::array();
  for (const std::string_view pattern : splitting.patterns) {
    steps.push_back(
        {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}});
  }
  steps.push_back(bytes);
  return {{"normalizer", splitting.composes ? Json{{"type", "NFC"}} : Json()},
          {"pre_tokenizer", sequence("pretokenizers", steps)},
          {"post_processor", post_processor(v, v.bos, v.eos, splitting.adds_bos)},
          {"decoder", bytes},
          {"model", {{"type", "BPE"}, {"ignore_merges", splitting.whole_words}}}};
}

Json sentencepiece_settings(const GgufVocabulary& v) {
  Json normalizers = Json::array({replacing(" ", kSpaceMark)});
  const bool has_prefix = v.add_space_prefix.value_or(true);
  if (has_prefix) normalizers.push_back({{"type", "Prepend"}, {"prepend", kSpaceMark}});
  const std::string_view unknown = token_at(v, v.unknown.value_or(0), "unknown");
  return {{"normalizer", sequence("normalizers", normalizers)},
          {"post_processor", post_processor(v, v.bos.value_or(1), v.eos.value_or(2), true)},
          {"decoder", sentencepiece_decoder(has_prefix)},
          {"model", {{"type", "BPE"}, {"unk_token", unknown}, {"fuse_unk", true}, {"byte_fallback", true}}}};
}

struct MergeRule {
  std::string_view left, right;
  float score = 0;
};

std::vector<MergeRule> listed_merges(const GgufVocabulary& v) {
  std::vector<MergeRule> rules;
  for (const std::string_view merge : v.merges) {
    const size_t space = merge.find(' ', 1);
    if (space == std::string_view::npos) throw damaged_vocabulary("the merge {:.80} is not two tokens", quote(merge));
    rules.push_back({merge.substr(0, space), merge.substr(space + 1)});
  }
  return rules;
}

// SentencePiece joins the neighbours that make the token with the best score, so each way to cut a token in two
// tokens is a merge. Equal scores, which runs of spaces have, go to the longer left half: it is the leftmost pair.
std::vector<MergeRule> derived_merges(const GgufVocabulary& v, const TokenSet& tokens) {
  std::vector<MergeRule> rules;
  for (size_t id = 0; id < v.tokens.size(); ++id) {
    if (!has_type(v, id, TokenType::Normal)) continue;
    const std::string_view token = v.tokens[id];
    if (token.size() > kMaxPieceBytes) throw damaged_vocabulary("token {} is over {} bytes long", id, kMaxPieceBytes);
    for (size_t cut = 1; cut < token.size(); ++cut) {
      const MergeRule rule{token.substr(0, cut), token.substr(cut), v.scores.empty() ? 0 : v.scores[id]};
      if (tokens.contains(rule.left) && tokens.contains(rule.right)) rules.push_back(rule);
    }
  }
  std::ranges::stable_sort(rules, std::greater(), [](const MergeRule& r) { return std::pair(r.score, r.left.size()); });
  return rules;
}

}  // namespace

std::string tokenizer_json(const GgufVocabulary& vocabulary) {
  const bool byte_level = vocabulary.model == "gpt2";
  if (!byte_level && vocabulary.model != "llama") {
    throw Error("tokenizer.ggml.model = {:.80} is not supported", quote(vocabulary.model))
        .fix("use a model whose tokenizer is gpt2 or llama");
  }
  check_lists(vocabulary);
  Json settings = byte_level ? byte_level_settings(vocabulary) : sentencepiece_settings(vocabulary);
  settings["version"] = "1.0";
  settings["added_tokens"] = added_tokens(vocabulary);
  const Json model = settings["model"];
  settings.erase("model");

  // The two long lists are written as text: a tree of them would take tens of megabytes.
  TokenSet tokens;
  std::string vocab;
  for (size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    if (has_type(vocabulary, id, TokenType::Unused)) continue;  // Padding, which has no text.
    tokens.insert(vocabulary.tokens[id]);
    vocab += fmt::format("{}{}:{}", vocab.empty() ? "" : ",", Json(vocabulary.tokens[id]).dump(), id);
  }
  const std::string merges = join(byte_level ? listed_merges(vocabulary) : derived_merges(vocabulary, tokens), ",",
                                  [](const MergeRule& rule) { return Json::array({rule.left, rule.right}).dump(); });
  const auto members = [](const Json& object) {
    const std::string text = object.dump();
    return text.substr(1, text.size() - 2);
  };
  return fmt::format(R"({{{},"model":{{{},"vocab":{{{}}},"merges":[{}]}}}})", members(settings), members(model), vocab,
                     merges);
}

}  // namespace rlxc
