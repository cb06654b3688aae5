#pragma once

// How a value lies in memory. Its type stays logical, and indexing.h maps the one to the other.

#include <cstdint>
#include <variant>

namespace rlxc {

struct RowMajor {};

// [..., K, N] is stored as [..., ceil(N / width), ceil(K / depth), width, depth], with zeros past both its ends.
struct Panels {
  int64_t width = 0, depth = 1;
  friend bool operator==(const Panels&, const Panels&) = default;
};

// Each block of 32 along a row is stored as bytes and their scale. See BlockWord in quantized.h.
struct Int8Blocks {};

using Layout = std::variant<RowMajor, Panels, Int8Blocks>;

}  // namespace rlxc
