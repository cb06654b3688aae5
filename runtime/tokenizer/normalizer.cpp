#include "runtime/tokenizer/normalizer.h"

#include "runtime/tokenizer/pattern.h"
#include "runtime/tokenizer/unicode.h"

namespace rlxc {

Normalizer::Normalizer(const JsonReader& normalizer) {
  if (!normalizer.absent()) add(normalizer);
}

void Normalizer::add(const JsonReader& step) {
  const std::string type = step["type"].text();
  if (type == "Sequence") {
    for (const JsonReader& inner : step["normalizers"].list()) add(inner);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    steps_.emplace_back([compose = type.back() == 'C', compatibility = type[2] == 'K'](const std::string& text) {
      return to_normal_form(text, compose, compatibility);
    });
  } else if (type == "Prepend") {
    steps_.emplace_back(
        [prefix = step["prepend"].text()](const std::string& text) { return text.empty() ? text : prefix + text; });
  } else if (type == "Replace") {
    steps_.emplace_back([pattern = Pattern::read(step["pattern"]), content = step["content"].text()](
                            const std::string& text) { return pattern.replace(text, content); });
  } else {
    throw step["type"].unsupported();
  }
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const auto& step : steps_) result = step(result);
  return result;
}

}  // namespace rlxc
