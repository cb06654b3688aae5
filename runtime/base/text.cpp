#include "runtime/base/text.h"

#include <algorithm>
#include <charconv>

namespace rlxc {
namespace {

bool starts_word(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_word(char c) { return starts_word(c) || (c >= '0' && c <= '9'); }

}  // namespace

std::string quote(std::string_view name) {
  if (!name.empty() && starts_word(name[0]) && std::ranges::all_of(name, continues_word)) return std::string(name);
  std::string text = "\"";
  for (const char c : name) {
    const bool plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    text += plain ? std::string(1, c) : fmt::format("\\{:02x}", static_cast<uint8_t>(c));
  }
  return text + '"';
}

char Scanner::peek() {
  for (; position_ < text_.size(); ++position_) {
    const char c = text_[position_];
    if (c == '#') {
      position_ = std::min(text_.find('\n', position_), text_.size()) - 1;
    } else if (c != ' ' && c != '\t' && c != '\r' && c != '\n') {
      return c;
    }
  }
  return 0;
}

bool Scanner::accept(std::string_view token) {
  peek();
  const size_t end = position_ + token.size();
  if (!text_.substr(position_).starts_with(token)) return false;
  if (continues_word(token.back()) && end < text_.size() && continues_word(text_[end])) return false;
  position_ = end;
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) throw error(fmt::format("'{}'", token));
}

std::string Scanner::name() {
  std::string name;
  if (starts_word(peek())) {
    while (position_ < text_.size() && continues_word(text_[position_])) name += text_[position_++];
    return name;
  }
  if (!accept("\"")) throw error("a name");
  for (; position_ < text_.size(); ++position_) {
    auto c = static_cast<uint8_t>(text_[position_]);
    if (c == '"') {
      ++position_;
      return name;
    }
    if (c == '\\') {
      const std::string_view digits = text_.substr(position_ + 1, 2);
      const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), c, 16).ptr;
      if (end != digits.data() + 2) throw error("two hex digits after a backslash");
      position_ += 2;
    }
    name += static_cast<char>(c);
  }
  throw error("a closing quote");
}

template <class Number>
Number Scanner::number() {
  peek();
  Number value{};
  const auto [end, status] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
  if (status != std::errc()) throw error("a number");
  position_ = end - text_.data();
  return value;
}

int64_t Scanner::integer() { return number<int64_t>(); }

double Scanner::real() { return number<double>(); }

Error Scanner::error(std::string_view expected) const {
  const auto line = std::ranges::count(text_.substr(0, position_), '\n') + 1;
  const std::string_view rest = text_.substr(position_, 24);
  const std::string found = rest.empty() ? "the end" : quote(rest.substr(0, rest.find('\n')));
  return Error("line {}: expected {} but found {}", line, expected, found).fix("correct the text there");
}

}  // namespace rlxc
