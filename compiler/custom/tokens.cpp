#include "compiler/custom/tokens.h"

#include <algorithm>
#include <charconv>

namespace rlxc::custom {
namespace {

constexpr size_t kMostTextBytes = 1 << 20;
constexpr int kDeepestNesting = 48;  // Lowering adds a few blocks of its own, and allows 64.

constexpr std::string_view kPairs[] = {"==", "!=", "<=", ">=", "<<", ">>", ".."};
constexpr std::string_view kSigns = "+-*/%&|^~<>=()[]{},:";
constexpr std::string_view kKeywords[] = {"else", "end", "false", "for",  "function", "if", "in",
                                          "inf",  "let", "nan",   "true", "return",   "var"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

// Of a name or a number. Whether a number is well formed is found when it gets its type.
size_t word_length(std::string_view text) {
  const bool is_decimal = is_digit(text[0]) && !text.starts_with("0x");
  size_t length = 1;
  for (; length < text.size(); ++length) {
    const char c = text[length], last = text[length - 1];
    const bool is_point = c == '.' && !text.substr(length).starts_with("..");
    const bool signs_exponent = (c == '-' || c == '+') && (last == 'e' || last == 'E');
    if (!is_letter(c) && !is_digit(c) && !(is_decimal && (is_point || signs_exponent))) break;
  }
  return length;
}

Tokens::Token first_token(std::string_view text, int line) {
  using enum Tokens::Kind;
  const auto token = [&](Tokens::Kind kind, size_t length) {
    return Tokens::Token{kind, std::string(text.substr(0, length)), line};
  };
  if (is_letter(text[0]) || is_digit(text[0])) return token(is_digit(text[0]) ? Number : Name, word_length(text));
  if (std::ranges::count(kPairs, text.substr(0, 2)) > 0) return token(Sign, 2);
  if (kSigns.find(text[0]) != std::string_view::npos) return token(Sign, 1);
  const size_t close = text.find_first_of("\"\n", 1);
  if (text[0] == '"' && close != std::string_view::npos && text[close] == '"') return token(Quoted, close + 1);
  throw Error("line {}: {} cannot stand here", line, quote(text.substr(0, 1))).fix("correct the text there");
}

}  // namespace

Tokens::Tokens(std::string_view text) {
  if (text.size() > kMostTextBytes) throw Error("the text is longer than 1 MiB").fix("use loops, or several kernels");
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::vector<Token> tokens;
  int line = 1;
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] == '\n') {
      ++line;
    } else if (text[0] == '#') {
      length = std::min(text.find('\n'), text.size());
    } else if (text[0] != ' ' && text[0] != '\t' && text[0] != '\r') {
      length = tokens.emplace_back(first_token(text, line)).text.size();
    }
    text.remove_prefix(length);
  }
  tokens.push_back({Kind::End, "", tokens.empty() ? 1 : tokens.back().line});
  tokens_ = std::make_shared<std::vector<Token>>(std::move(tokens));
}

const Tokens::Token& Tokens::take() {
  if (peek().kind == Kind::End) throw expected("more");
  return (*tokens_)[position_++];
}

bool Tokens::accept(std::string_view text) {
  const bool is_there = is_next(text);
  position_ += is_there;
  return is_there;
}

void Tokens::expect(std::string_view text) {
  if (!accept(text)) throw expected(fmt::format("'{}'", text));
}

std::string Tokens::name() {
  if (peek().kind != Kind::Name || std::ranges::count(kKeywords, peek().text) > 0) throw expected("a name");
  return take().text;
}

int64_t Tokens::integer(int64_t least, int64_t most) {
  const std::string& text = peek().text;
  int64_t value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    throw expected(fmt::format("a whole number from {} to {}", least, most));
  }
  take();
  return value;
}

std::string Tokens::plain_text() const {
  std::string text;
  for (int line = 1; const Token& token : *tokens_) {
    if (token.kind == Kind::End) break;
    text += token.line > line ? std::string(token.line - line, '\n') : text.empty() ? "" : " ";
    text += token.text;
    line = token.line;
  }
  return text;
}

Error Tokens::expected(std::string_view what) const {
  const std::string found = peek().kind == Kind::End ? "the end" : quote(peek().text.substr(0, 40));
  return Error("line {}: expected {} but found {}", peek().line, what, found).fix("correct the text there");
}

Nesting::Nesting(int& depth, const Tokens& at) : depth_(depth) {
  if (depth >= kDeepestNesting) {
    throw at.error("brackets, blocks and calls nest more than {} deep", kDeepestNesting).fix("name the parts with let");
  }
  ++depth_;
}

}  // namespace rlxc::custom
