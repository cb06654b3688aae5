#include "runtime/tokenizer/added_tokens.h"

#include "runtime/tokenizer/unicode.h"

namespace rlxc {

AddedTokens::AddedTokens(const JsonReader& tokens, const Bpe& model, const Normalizer& normalizer) {
  if (tokens.absent()) return;
  std::map<std::string, int32_t> new_ids;
  for (const JsonReader& token : tokens.list()) {
    // The tokenizers library disregards the ids in the file: what the model lacks is numbered on from its size.
    token.skip({"id"});
    const std::string content = token["content"].text();
    if (content.empty()) throw token["content"].malformed("a token");
    std::optional<int32_t> id = model.find(content);
    if (!id) id = new_ids.try_emplace(content, model.size() + new_ids.size()).first->second;

    const bool special = token["special"].flag(false);
    Token& entry = token["normalized"].flag(!special) ? normalized_[normalizer.apply(content)] : raw_[content];
    entry = {*id, special, token["single_word"].flag(false), token["lstrip"].flag(false), token["rstrip"].flag(false)};
  }
}

std::vector<std::string_view> AddedTokens::respell(std::vector<std::string_view> spellings) const {
  for (const Table* table : {&raw_, &normalized_}) {
    for (const auto& [content, token] : *table) {
      if (token.id >= std::ssize(spellings)) spellings.resize(token.id + 1);
      spellings[token.id] = token.special ? std::string_view() : content;
    }
  }
  return spellings;
}

const AddedTokens::Table::value_type* AddedTokens::longest_prefix(const Table& table, std::string_view text) {
  const Table::value_type* longest = nullptr;
  for (size_t size = 1; size <= text.size(); ++size) {
    const auto found = table.lower_bound(text.substr(0, size));
    if (found == table.end() || !found->first.starts_with(text.substr(0, size))) break;
    if (found->first.size() == size) longest = &*found;
  }
  return longest;
}

std::vector<Stretch> AddedTokens::split(const Table& table, std::string_view text) {
  const auto before = [&](size_t position) { return last_character(text.substr(0, position)); };
  const auto after = [&](size_t position) { return first_character(text.substr(position)); };
  std::vector<Stretch> stretches;
  size_t done = 0;
  for (size_t position = 0; position < text.size();) {
    const auto* found = longest_prefix(table, text.substr(position));
    size_t start = position;
    position += found ? found->first.size() : 1;
    if (!found) continue;
    const Token& token = found->second;
    if (token.single_word && (is_word_character(before(start)) || is_word_character(after(position)))) continue;

    while (token.strips_left && start > done && is_white_space(before(start))) start -= before(start).size();
    if (start > done) stretches.push_back({.text = text.substr(done, start - done)});
    stretches.push_back({.token = token.id});
    done = token.strips_right ? std::max(done, position) : position;
    while (token.strips_right && is_white_space(after(done))) done += after(done).size();
  }
  if (done < text.size()) stretches.push_back({.text = text.substr(done)});
  return stretches;
}

}  // namespace rlxc
