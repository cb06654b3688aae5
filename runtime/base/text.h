#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/base/error.h"

namespace rlxc {

// The items in order, each passed through `show` and then formatted.
template <class Items, class Show>
std::string join(const Items& items, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : items) text += fmt::format("{}{}", std::exchange(first, false) ? "" : separator, show(item));
  return text;
}

template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return item; });
}

// Any bytes as one ASCII token that `Scanner::name` reads back. Identifiers stand bare.
std::string quote(std::string_view name);

// Reads the tokens of rlxc's text forms. White space and `#` comments are skipped.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  char peek();  // 0 at the end.
  bool at_end() { return peek() == 0 && position_ == text_.size(); }
  bool accept(std::string_view token);
  void expect(std::string_view token);
  std::string name();
  int64_t integer();
  double real();
  Error error(std::string_view expected) const;

  // Calls `item` for each entry of `[a, b, ...]`.
  template <class Item>
  void list(Item item) {
    expect("[");
    if (accept("]")) return;
    do item();
    while (accept(","));
    expect("]");
  }

 private:
  template <class Number>
  Number number();

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace rlxc
