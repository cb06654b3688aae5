#include "compiler/schedule/common/variant.h"

#include "tests/support.h"

namespace rlxc {
namespace {

Variant named(const std::string& name, const Condition& when) {
  Variant variant;
  variant.add_launch({.name = name, .buffers = {variant.add_workspace({})}, .needs = when});
  return variant;
}

std::string names_of(const Variant& variant) { return join(variant.launches, "+", std::mem_fn(&Scheduled::name)); }

}  // namespace

TEST_CASE("a condition's guard is 0 exactly where it holds, and what it implies is true") {
  const Dim m(Symbol{"m", {0, 12}}), n(Symbol{"n", {1, 12}});
  const std::vector<std::pair<Dim, Dim>> tests = {
      {m, 2},  {m * 6, 25},     {ceil_div(m, 4) * 3, 7}, {3, m}, {m * n, 13}, {m, n}, {m * n / 5 * 2 + 1, 6},
      {m, 99}, {10 - 3 * m, 2}, {min(m, n), 4},          {n, 1}};
  for (const auto& [a, b] : tests) {
    for (const auto& [c, d] : tests) {
      const Condition both = less(a, b) && less(c, d);
      const bool implies = less(a, b).implies(less(c, d));
      bool is_right = true;
      for (int point = 0; point < 13 * 12; ++point) {
        const Bindings at = {{"m", point % 13}, {"n", point / 13 + 1}};
        const bool first = a.evaluate(at) < b.evaluate(at), second = c.evaluate(at) < d.evaluate(at);
        is_right = is_right && both.holds(at) == (first && second) && !(implies && first && !second);
      }
      CHECK_MESSAGE(is_right, fmt::format("{} < {} and {} < {}", a, b, c, d));
    }
  }
  CHECK(less(m, 99).is_always());
  CHECK((less(m, 2) && less(3, m)).is_never());
  CHECK(less(m, 2).implies(less(m * n, 13)));
  CHECK(less(m * n, 2).implies(less(m * n / 5 * 2, 3)));
  CHECK((less(m * 6, 25) && less(m, 2)).guard() == m / 2);
}

TEST_CASE("variants in sequence are those that can be chosen, each with all its workspaces") {
  const Dim rows = Dim(Symbol{"batch"}) * Dim(Symbol{"tokens"});
  const std::vector<Variant> both =
      in_sequence({named("row", less(rows, 2)), named("small", less(rows / 64 * 8, 60)), named("large", {})},
                  {named("row", less(rows, 2)), named("small", less(rows / 64 * 32, 60)), named("large", {})});
  CHECK(join(both, " ", names_of) == "row+row small+small small+large large+large");
  CHECK(both.back().when.is_always());
  CHECK(both[0].workspace.size() == 2);
  CHECK(std::get<Workspace>(both[0].launches[1].buffers[0]).number == 1);
}

}  // namespace rlxc
