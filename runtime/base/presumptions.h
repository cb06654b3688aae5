#pragma once

// A model's code may presume what nearly always holds, such as that two extents which broadcast are equal. Each
// presumption has a name. A run for which one fails starts over in an alternative: the same model, compiled without it.

#include <set>

#include "runtime/base/error.h"
#include "runtime/base/shape.h"

namespace rlxc {

// No symbolic extent is a 1 that must broadcast, a slice of one element finds it, and a position has its usual sign.
constexpr const char* kUsualExtents = "extents";
// The inputs that have defaults are not given.
constexpr const char* kUsualDefaults = "defaults";
// Any other name is that of a node whose result has one of two ranks.

using Dropped = std::set<std::string>;  // The presumptions that an alternative does without.

// Those that no Requirement states.
struct InputPresumptions {
  struct Optional {
    std::string name;
    TensorType type;                         // Of its default.
    std::optional<std::string> tensor = {};  // The package's name for that, if this executable takes the input.
  };
  // If the inputs' types rest on kUsualExtents, an extent that differs from its type's may be valid, as long as the
  // smaller of the two is no more than this. For broadcasts alone, it is 1.
  std::optional<int64_t> doubtful_extent = {};
  std::vector<Optional> optional = {};
};

struct FailedPresumption : Error {
  FailedPresumption(const Error& error, std::string name) : Error(error), name(std::move(name)) {}
  std::string name;
};

}  // namespace rlxc
