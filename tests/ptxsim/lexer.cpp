#include "lexer.h"

#include <algorithm>
#include <cctype>

#include "error.h"

namespace ptxsim {
namespace {

bool in_word(unsigned char c) { return std::isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.'; }

}  // namespace

std::string_view Lexer::next() {
  const std::string_view token = ahead_;
  if (token.empty()) fail(kInvalidPtx, "the text ends too soon");
  line_ = ahead_line_;
  skip_blanks();
  ahead_ = rest_.substr(0, token_size());
  rest_.remove_prefix(ahead_.size());
  return token;
}

bool Lexer::accept(std::string_view token) { return ahead_ == token && !next().empty(); }

void Lexer::expect(std::string_view token) {
  if (const std::string_view found = next(); found != token) fail(kInvalidPtx, "expected '{}', not '{}'", token, found);
}

void Lexer::skip_line() {
  while (!ahead_.empty() && ahead_line_ == line_) next();
}

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    size_t size = 1;
    if (rest_.starts_with("//")) {
      size = std::min(rest_.find('\n'), rest_.size());
    } else if (rest_.starts_with("/*")) {
      size = std::min(rest_.find("*/", 2), rest_.size() - 2) + 2;
    } else if (!std::isspace(static_cast<unsigned char>(rest_[0]))) {
      return;
    }
    for (const unsigned char c : rest_.substr(0, size)) {
      ahead_line_ += c == '\n';
      if (c < 128) continue;
      line_ = ahead_line_;
      fail(kInvalidPtx, "PTX must be ASCII, even in comments");
    }
    rest_.remove_prefix(size);
  }
}

size_t Lexer::token_size() const {
  if (rest_.starts_with('"')) return std::min(rest_.find('"', 1), rest_.size()) + 1;
  if (rest_.empty() || !in_word(rest_[0])) return 1;
  size_t size = 1;
  while (size < rest_.size()) {
    if (rest_.substr(size).starts_with("::")) {
      size += 2;
    } else if (in_word(rest_[size]) && !(rest_[0] == '.' && rest_[size] == '.')) {
      ++size;
    } else {
      break;
    }
  }
  return size;
}

}  // namespace ptxsim
