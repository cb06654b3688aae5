#pragma once

#include "runtime/base/json.h"

namespace rlxc {

// SentencePiece writes a space as a visible mark, and starts a text with one. Splitting and decoding share the
// settings.
struct Metaspace {
  enum class Prepend : uint8_t { Always, First, Never };

  explicit Metaspace(const JsonReader& step);

  std::string mark;
  Prepend prepend = Prepend::Always;
  bool split;
};

}  // namespace rlxc
