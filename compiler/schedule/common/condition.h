#pragma once

#include <algorithm>
#include <vector>

#include "runtime/base/dim.h"

namespace rlxc {

// The shapes for which a variant applies: those that pass all of a set of tests, as in
//
//   less(rows, 2) && less(rows * 4096, kMostNarrowElements)
//
// A test is kept as `expression < constant`, with factors and divisors moved to the right. The second test above
// becomes one of `rows` too, and is dropped because the first implies it.
class Condition {
 public:
  Condition() = default;  // Always.
  static Condition never();

  friend Condition less(const Dim& a, const Dim& b);
  friend Condition operator&&(Condition a, const Condition& b);

  // For these three, false means "not proved".
  bool is_always() const { return tests_.empty(); }
  bool is_never() const { return implies(never()); }
  bool implies(const Condition& other) const;

  Dim guard() const;  // 0 where it holds, and positive elsewhere.
  bool holds(const Bindings& bindings) const { return guard().evaluate(bindings) == 0; }

 private:
  struct Test {
    Dim expression;
    int64_t limit;
  };

  bool implies(const Test& test) const;
  Range range_of(const Dim& expression) const;

  std::vector<Test> tests_;
};

Condition less(const Dim& a, const Dim& b);
inline Condition at_most(const Dim& a, const Dim& b) { return less(a, b + 1); }

// What an extent is with each symbol at its least value that is not 0.
inline int64_t smallest_nonempty(const Dim& extent) {
  return extent.substitute([](const Dim::Atom& symbol) { return Dim(std::max<int64_t>(symbol.range.min, 1)); })
      .offset();
}

}  // namespace rlxc
