#include "compiler/schedule/common/condition.h"

#include <algorithm>
#include <numeric>

namespace rlxc {

Condition Condition::never() {
  Condition condition;
  condition.tests_.push_back({0, 0});
  return condition;
}

Condition less(const Dim& a, const Dim& b) {
  if (proves_below(a, b)) return {};
  if (proves_at_most(b, a)) return Condition::never();
  Dim expression = a - b;
  int64_t limit = 0;
  while (true) {
    limit -= expression.offset();
    expression = expression - expression.offset();
    int64_t factor = 0;
    for (const Dim::Term& term : expression.terms()) factor = std::gcd(factor, term.coefficient);
    if (factor > 1) {
      limit = ceil_div(limit, factor).offset();
      expression = expression / factor;
    }
    const Dim::Atom* atom = expression.as_atom();
    const auto is_small = [](int64_t number) { return std::abs(number) <= INT32_MAX; };
    if (!atom || atom->kind != Dim::Atom::Kind::Div || !atom->b.is_constant() || atom->b == 0) break;
    if (!is_small(limit) || !is_small(atom->b.offset())) break;
    limit *= atom->b.offset();
    expression = Dim(atom->a);
  }
  Condition condition;
  condition.tests_.push_back({expression, limit});
  return condition;
}

Condition operator&&(Condition a, const Condition& b) {
  std::vector<Condition::Test>& tests = a.tests_;
  tests.insert(tests.end(), b.tests_.begin(), b.tests_.end());
  for (auto position = std::ssize(tests); position-- > 0;) {
    const Condition::Test test = tests[position];
    tests.erase(tests.begin() + position);
    if (a.range_of(test.expression).min >= test.limit) return Condition::never();
    if (!a.implies(test)) tests.insert(tests.begin() + position, test);
  }
  return a;
}

bool Condition::implies(const Condition& other) const {
  return std::ranges::all_of(other.tests_, [&](const Test& test) { return implies(test); });
}

bool Condition::implies(const Test& test) const {
  const auto is_stricter = [&](const Test& own) {
    return own.expression.is_constant() || proves_at_most(test.expression - test.limit, own.expression - own.limit);
  };
  return std::ranges::any_of(tests_, is_stricter) || range_of(test.expression).max < test.limit;
}

// Where this holds, as far as its tests of single symbols tell.
Range Condition::range_of(const Dim& expression) const {
  const auto narrowed = [&](const Dim::Atom& symbol) -> std::optional<Dim> {
    for (const auto& [tested, limit] : tests_) {
      if (!tested.is_symbol() || tested.as_atom()->name != symbol.name) continue;
      return Dim(Symbol{symbol.name, {symbol.range.min, limit - 1}});
    }
    return {};
  };
  return expression.substitute(narrowed).range();
}

Dim Condition::guard() const {
  Dim guard;
  for (const auto& [expression, limit] : tests_) {
    guard = guard + (expression.range().min >= 0 && limit > 0 ? expression / limit : max(expression - limit + 1, 0));
  }
  return guard;
}

}  // namespace rlxc
