#include "runtime/tokenizer/metaspace.h"

#include "runtime/tokenizer/unicode.h"

namespace rlxc {

Metaspace::Metaspace(const JsonReader& step) : mark(step["replacement"].text()), split(step["split"].flag(true)) {
  if (mark.empty() || first_character(mark) != mark) throw step["replacement"].malformed("one character");
  if (const JsonReader scheme = step["prepend_scheme"]; !scheme.absent() && scheme.text() != "always") {
    if (scheme.text() != "first" && scheme.text() != "never") throw scheme.unsupported();
    prepend = scheme.text() == "first" ? Prepend::First : Prepend::Never;
  }
  // Older files have these two; the second repeats the mark.
  if (!step["add_prefix_space"].flag(true)) prepend = Prepend::Never;
  step.skip({"str_rep"});
}

}  // namespace rlxc
