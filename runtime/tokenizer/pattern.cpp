#include "runtime/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>

#include "runtime/tokenizer/tokenizer_file.h"
#include "runtime/tokenizer/unicode.h"

namespace rlxc {
namespace {

std::string pcre2_message(int status) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(status, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// PCRE2's \s also matches U+180E, so it is respelled. What else the dialects read differently is refused.
std::string to_pcre2_dialect(std::string_view expression) {
  std::string source;
  bool in_class = false;
  for (std::string_view rest = expression; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest[0] == '\\' || rest.starts_with("&&") ? 2 : 1);
    const bool differs = item.size() == 2 && std::string_view("wWbBhH").find(item[1]) != std::string_view::npos;
    if (differs || (in_class && (item == "[" || item == "&&"))) {
      throw Error("'{}' in the pattern '{:.200}' is not supported", item, expression)
          .fix("write it as one class of Unicode properties, such as [\\p{{L}}\\p{{N}}]");
    }
    if (item == "[" || item == "]") in_class = item == "[";
    source += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    rest.remove_prefix(item.size());
  }
  return source;
}

}  // namespace

Pattern::Pattern(std::string_view source, uint32_t options) {
  int status = 0;
  size_t position = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), options | PCRE2_UTF,
                                   &status, &position, nullptr);
  if (!code) throw damaged_tokenizer("the pattern '{:.200}' is invalid: {}", source, pcre2_message(status));
  code_.reset(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where this fails, the pattern is interpreted.
}

Pattern Pattern::regex(std::string_view expression) {
  return {to_pcre2_dialect(expression), PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C};
}

Pattern Pattern::literal(std::string_view text) { return {text, PCRE2_LITERAL}; }

Pattern Pattern::read(const JsonReader& pattern) {
  return pattern["Regex"].absent() ? literal(pattern["String"].text()) : regex(pattern["Regex"].text());
}

std::vector<Pattern::Span> Pattern::cut(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const auto search = [&](size_t start, uint32_t options) {
    return pcre2_match(static_cast<const pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(text.data()),
                       text.size(), start, options | PCRE2_NO_UTF_CHECK, match.get(), nullptr);
  };
  std::vector<Span> spans;
  size_t done = 0;
  for (size_t start = 0; start <= text.size() && !text.empty();) {
    int status = search(start, 0);
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(start, PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) {
      throw Error("the tokenizer's pattern gave up on this text: {}", pcre2_message(status)).fix("shorten the text");
    }
    const size_t* found = pcre2_get_ovector_pointer(match.get());
    if (found[1] == done && !spans.empty()) {  // An empty match that touches the last one does not count.
      start += std::max<size_t>(first_character(text.substr(start)).size(), 1);
      continue;
    }
    if (found[0] > done) spans.push_back({text.substr(done, found[0] - done), false});
    spans.push_back({text.substr(found[0], found[1] - found[0]), true});
    start = done = found[1];
  }
  if (done < text.size()) spans.push_back({text.substr(done), false});
  return spans;
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  std::string result;
  for (const Span& span : cut(text)) result += span.matched ? replacement : span.text;
  return result;
}

}  // namespace rlxc
