#pragma once

// A Dim is an integer expression over named symbols. It serves as a tensor's extent and as a kernel's index.
//
// It is always a sum of products of atoms, so equal polynomials compare equal. An atom is a symbol, or a division,
// remainder, minimum or maximum that ranges could not remove. With `s` an index below `seq`:
//
//   batch * seq / batch      is  seq
//   (b * seq + s) / seq      is  b
//   min(seq, 512)            stays, unless the range of seq decides it
//
// Division floors and divisors are never negative. A zero divisor only arises in empty tensors, and gives 0.

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/base/text.h"

namespace rlxc {

struct Range {
  int64_t min = 0;
  int64_t max = std::numeric_limits<int32_t>::max();
};

struct Symbol {
  std::string name;
  Range range = {};
  int64_t divisor = 1;
};

using Bindings = std::map<std::string, int64_t, std::less<>>;

class Dim {
 public:
  struct Atom;
  using Factor = std::shared_ptr<const Atom>;
  struct Term {
    int64_t coefficient;
    std::vector<Factor> factors;
  };

  Dim(int64_t value = 0) : offset_(value) {}
  explicit Dim(const Symbol& symbol);
  explicit Dim(const Factor& atom) : Dim(0, {{1, {atom}}}) {}
  Dim(int64_t offset, std::vector<Term> terms);

  // The `number`th index variable of a kernel, counted from 1, which lies in [0, limit).
  static Dim index(int number, const Dim& limit);
  static Dim parse(Scanner& text, std::span<const Symbol> symbols);

  // The value is offset() plus the sum of terms().
  int64_t offset() const { return offset_; }
  std::span<const Term> terms() const { return terms_ ? *terms_ : std::span<const Term>(); }
  bool is_constant() const { return !terms_; }
  const Atom* as_atom() const;
  bool is_symbol() const;
  Range range() const;
  int last_index() const;  // The highest index number that occurs, or 0.

  int64_t evaluate(const Bindings& bindings) const;
  // Replaces each symbol for which `replacement` has an answer.
  Dim substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const;
  // The coefficient of `symbol`, if this expression is linear in it.
  std::optional<Dim> stride_of(const Dim& symbol) const;

  friend bool operator==(const Dim& a, const Dim& b);

 private:
  int64_t offset_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Dim::Atom {
  enum class Kind : uint8_t { Symbol, Div, Mod, Min, Max };
  Kind kind;
  std::string text;  // The atom's identity.
  Range range;
  std::string name = {};
  Dim a = {}, b = {};  // Operands. An index keeps its limit in `b`.
  int64_t divisor = 1;
  int last_index = 0;
};

inline bool Dim::is_symbol() const { return as_atom() && as_atom()->kind == Atom::Kind::Symbol; }

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
Dim operator/(const Dim& a, const Dim& b);
Dim operator%(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
inline Dim ceil_div(const Dim& a, const Dim& b) { return (a + b - 1) / b; }

// Undoes a split: x / n * n + x % n becomes x.
Dim recombine(Dim value);

// False means "not proved".
bool proves_at_most(const Dim& a, const Dim& b);
inline bool proves_below(const Dim& a, const Dim& b) { return proves_at_most(a + 1, b); }

std::string to_string(const Dim& dim);

// A fact that the compiler relied on and could not prove. It is checked when the symbols are known.
struct Requirement {
  Dim left, right;
  bool is_equality;  // Otherwise left <= right.
  std::string reason;
  int stage = 0;                                // It is checked each time that this stage of a run begins.
  std::optional<std::string> presumption = {};  // If valid inputs may break it: its name, as in presumptions.h.
};

}  // namespace rlxc
