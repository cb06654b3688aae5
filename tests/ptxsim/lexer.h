#pragma once

#include <string_view>

namespace ptxsim {

// Splits PTX into directives (.reg), words (ld.global.f32, %r1, 0x10), strings and single marks. The text must outlive
// it.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { next(); }

  std::string_view peek() const { return ahead_; }  // Empty at the end.
  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  void skip_line();
  int line() const { return line_; }  // Of the token last taken.

 private:
  void skip_blanks();
  size_t token_size() const;

  std::string_view rest_, ahead_ = " ";
  int line_ = 1, ahead_line_ = 1;
};

}  // namespace ptxsim
