#pragma once

#include <memory>
#include <vector>

#include "runtime/base/text.h"

namespace rlxc::custom {

// A place in kernel text. Copies move on their own, so a function's body can be read once for each call.
class Tokens {
 public:
  enum class Kind : uint8_t { Name, Number, Quoted, Sign, End };
  struct Token {
    Kind kind;
    std::string text;
    int line;
  };

  explicit Tokens(std::string_view text);

  const Token& peek() const { return (*tokens_)[position_]; }
  const Token& take();
  bool is_next(std::string_view text) const { return peek().kind != Kind::Quoted && peek().text == text; }
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string name();  // One that the language does not use itself.
  int64_t integer(int64_t least, int64_t most);
  std::string plain_text() const;  // All of it, without comments and indentation, but on the same lines.

  // Calls `item` for each entry of a list whose opening bracket has been taken.
  template <class Item>
  void list(std::string_view close, Item item) {
    if (accept(close)) return;
    do item();
    while (accept(","));
    expect(close);
  }

  int line() const { return (*tokens_)[position_ == 0 ? 0 : position_ - 1].line; }  // Of the last token taken.
  Error expected(std::string_view what) const;
  template <class... Args>
  Error error(fmt::format_string<Args...> text, Args&&... args) const {
    return Error(text, std::forward<Args>(args)...).within("line {}", line());
  }

 private:
  std::shared_ptr<const std::vector<Token>> tokens_;
  size_t position_ = 0;
};

// Counts a level of brackets, blocks or calls for as long as it lives.
class Nesting {
 public:
  Nesting(int& depth, const Tokens& at);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace rlxc::custom
