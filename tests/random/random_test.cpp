#include "compiler/graph/evaluate.h"
#include "tests/random/trial.h"
#include "tests/support.h"

namespace rlxc {
namespace {

int64_t number_from(const char* name, int64_t otherwise) {
  return test::setting(name).empty() ? otherwise : std::stoll(test::setting(name));
}

}  // namespace

TEST_CASE("random graphs match the evaluator" * doctest::test_suite("backend")) {
  const int64_t first = number_from("RLXC_TEST_SEED", 0);
  const int64_t count = number_from("RLXC_TEST_GRAPHS", test::device().target() == "vulkan" ? 5 : 30);
  trials::Tally tally;
  for (int64_t seed = first; seed < first + count; ++seed) {
    const Target& target = test::targets()[seed % std::ssize(test::targets())];
    INFO("RLXC_TEST_SEED=", seed, " on ", target.arch, " with ", target.lanes, " lanes");
    const trials::Runner runner = trials::runner_on(test::device(), target);
    const trials::Trial trial = trials::random_trial(seed);
    if (!find_fault(trial, runner, tally)) continue;
    const trials::Trial small = shrink(trial, runner);
    trials::Tally ignored;
    FAIL_CHECK(find_fault(small, runner, ignored).value().text, "\n", to_string(small));
  }
  MESSAGE(count, " graphs from seed ", first, ": ", tally.exact, " elements exact, ", tally.tight, " within 1e-4, ",
          tally.coarse, " within 1/16, and ", tally.uncompared, " not compared");
}

}  // namespace rlxc
