#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/kernel/ir.h"

namespace rlxc {

// The op that defines each value of a kernel, for emitters that fold constants into what uses them.
class Definitions {
 public:
  explicit Definitions(const Kernel& kernel) { add(kernel.body); }

  const Op& operator[](Id id) const { return *entries_.at(id).op; }
  uint64_t bits(Id literal) const { return entries_.at(literal).bits; }
  std::optional<int64_t> integer(Id id) const;  // If it is an integer literal.

  // A scalar index as a value, or none, plus a multiple of `step` that an address can hold. Signed indices are taken
  // not to wrap.
  std::pair<Id, int64_t> split_offset(Id index, int step = 1) const;

  // An I32 index as a constant plus multiples of values, apart for those that a loop computes and those from before it.
  struct Terms {
    using Multiples = std::map<Id, int64_t>;
    Multiples outside, inside;
    int64_t constant = 0;
  };
  Terms terms_of(Id index, const std::unordered_set<Id>& in_loop) const;

 private:
  void add(const Body& body);
  void add_terms(Id id, int64_t factor, const std::unordered_set<Id>& in_loop, Terms& terms) const;

  struct Entry {
    const Op* op;
    uint64_t bits;
  };
  std::unordered_map<Id, Entry> entries_;
};

}  // namespace rlxc
