#pragma once

// An RLX graph as it is stored, whichever the encoding. Only its syntax has been checked.

#include <bit>
#include <variant>

#include "runtime/base/array.h"

namespace rlxc::rlx {

// RLX numbers its ops by position and has inserted some, and a package does not say which numbering it uses.
enum class Dialect : uint8_t { A, B };

inline std::string to_string(Dialect dialect) { return dialect == Dialect::A ? "A" : "B"; }

// Compared by its bits, so that a NaN equals itself.
struct Real {
  float value;
  friend bool operator==(Real a, Real b) { return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b); }
};

struct Bytes {
  Blob blob;
  friend bool operator==(const Bytes& a, const Bytes& b) { return a.blob.view() == b.blob.view(); }
};

// An op's fields by name. An unset one is absent. An enum is its variant's name, and that variant's fields lie beside
// it: {"mask_kind": "SlidingWindow", "SlidingWindow": 4}.
using Value = std::variant<int64_t, Real, std::string, Bytes, Ints, std::vector<Real>>;
using Fields = std::map<std::string_view, Value>;

struct Extent {
  bool is_symbol;
  int64_t value;  // The size, or the symbol's number.
  friend bool operator==(const Extent&, const Extent&) = default;
};

struct Operator;

struct Description {
  struct Node {
    int64_t id = 0;
    const Operator* op = nullptr;
    Fields fields;
    Ints inputs;
    std::vector<Extent> extents;
    DType dtype = DType::F32;
    std::string name;
    friend bool operator==(const Node&, const Node&) = default;
  };

  std::vector<Node> nodes;
  Ints outputs;
  friend bool operator==(const Description&, const Description&) = default;
};

Description decode_json(std::string_view text);
Description decode_bincode(const Blob& bytes, Dialect dialect);  // Inline constants point into `bytes`.

}  // namespace rlxc::rlx
