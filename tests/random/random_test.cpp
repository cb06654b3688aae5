#include <algorithm>

#include "tests/random/trial.h"
#include "tests/support.h"

namespace rlxc {
namespace {

int64_t number_from(const char* name, int64_t otherwise) {
  return test::setting(name).empty() ? otherwise : std::stoll(test::setting(name));
}

// The shrunk trial on which a CPU that computes `wrong` in place of each `op` is first caught.
trials::Trial catch_planted(OpKind op, const std::function<Tensor(Tensor)>& wrong) {
  const trials::Runner runner = [&](trials::Trial trial) {
    trial.graph = rewrite(trial.graph, [&](Tensor y) { return y.is(op) ? wrong(y) : Tensor(); });
    return trials::runner_on(test::device(), test::targets().front())(trial);
  };
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const trials::Trial trial = trials::random_trial(seed);
    trials::Tally tally;
    if (std::ranges::count(trial.graph.nodes, op, &Node::op) > 0 && find_fault(trial, runner, tally)) {
      return shrink(trial, runner);
    }
  }
  throw Error("no trial caught the fault in {}", op);
}

}  // namespace

TEST_CASE("random graphs hold every operator that computes, every type, and empty tensors") {
  using enum OpKind;
  std::set<OpKind> ops = {Pack,      Unpack, Quantize, ToTiles,
                          FromTiles, Result, Custom,   CheckIndices};  // Passes and importers make these.
  ops.insert(AttentionBackward);                                       // And differentiation this.
  ops.insert({Variable, Measure, Assign, Loop, Repeat, AllReduce, AllGather, ReduceScatter, BroadcastFrom});
  ops.insert({CausalConv, DeltaRule, Paged});  // They need several runs: see recurrence_test.cpp and pages_test.cpp.
  ops.insert({Suppress, Fourier});             // Their errors have no bound here. See algorithms_test.cpp.
  std::set<DType> dtypes;
  bool has_empty = false;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    const trials::Trial trial = trials::random_trial(seed);
    for (const Node& node : trial.graph.nodes) {
      ops.insert(node.op);
      dtypes.insert(node.type.dtype);
      has_empty |= !node.type.shape.is_static() && node.type.bytes().evaluate(trial.runs[0].bindings) == 0;
    }
  }
  for (auto op = Input; op != Custom; op = static_cast<OpKind>(static_cast<int>(op) + 1)) {
    CHECK_MESSAGE(ops.contains(op), to_string(op));
  }
  CHECK(dtypes.size() == static_cast<size_t>(DType::F64) + 1);
  CHECK(has_empty);
}

TEST_CASE("random graphs catch a planted fault, and shrink to the node that has it") {
  const auto check_caught = [](OpKind op, const std::function<Tensor(Tensor)>& wrong) {
    const trials::Trial small = catch_planted(op, wrong);
    INFO(to_string(small));
    CHECK(small.graph.outputs.size() == 1);
    CHECK(small.graph[small.graph.outputs[0].node].op == op);
    CHECK(small.graph.size() <= 4);
  };
  check_caught(OpKind::Tanh, [](Tensor y) { return y * (1 + 2e-6); });
  check_caught(OpKind::MatMul, [](Tensor y) { return y * (1 + 1e-5); });
  check_caught(OpKind::LessEqual, [](Tensor y) { return y.input(0) < y.input(1); });
}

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
  CHECK(tally.exact + tally.tight > tally.uncompared);
  MESSAGE(count, " graphs from seed ", first, ": ", tally.exact, " elements exact, ", tally.tight, " within 1e-4, ",
          tally.coarse, " within 1/16, and ", tally.uncompared, " not compared");
}

}  // namespace rlxc
