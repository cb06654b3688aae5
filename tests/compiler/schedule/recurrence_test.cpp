#include "compiler/graph/evaluate.h"
#include "runtime/base/difference.h"
#include "runtime/base/slab.h"
#include "tests/support.h"

namespace rlxc {
namespace {

Array steps_of(const Array& whole, int64_t first, int64_t count) {
  const int axis = static_cast<int>(whole.shape.size()) - 2;
  const Array part = zeros_with(whole, axis, count);
  copy_slab(whole, first, part, 0, axis, count);
  return part;
}

// A sequence in pieces, twice over, against the evaluator's one pass.
void check_in_pieces(const Graph& g) {
  const Arrays all = test::random_inputs(g, {{"steps", 26}});
  const Array expected = evaluate(g, all)[0];
  test::check_against_evaluator(g, {all, test::random_inputs(g, {{"steps", 0}})});
  const Model model = test::compile(g);
  Context context(model);
  for (int round = 0; round < 2; ++round) {
    for (int64_t position = 0; const int64_t count : {1, 1, 19, 2, 1, 2}) {
      Arrays some;
      for (const auto& [name, whole] : all) some[name] = steps_of(whole, position, count);
      context.set("position", position);
      CHECK_MESSAGE(compare(context.run(some)[0], steps_of(expected, position, count)).error < 1e-5, position);
      position += count;
    }
  }
}

}  // namespace

TEST_SUITE_BEGIN("backend");

TEST_CASE("a causal convolution goes on from its last run, and starts afresh at position 0") {
  for (const auto& [taps, channels] : {std::pair{4, 32}, {2, 21}, {11, 6}}) {
    Graph g;
    const Tensor x = g.input("x", {DType::F32, {2, g.symbol({"steps", {0, 99}}), channels}});
    const Tensor weights = test::random_weight(g, {taps, channels});
    const Tensor state = g.state("history", {DType::F32, {2, taps - 1, channels}}), position = g.setting("position");
    g.output("y", make(OpKind::Silu, {make(OpKind::CausalConv, {x * x, weights, state, position})}));
    check_in_pieces(g);
  }
}

TEST_CASE("the delta rule goes on from its last run, and starts afresh at position 0") {
  for (const auto& [key_size, value_size] : {std::pair{64, 64}, {12, 10}, {7, 3}}) {
    Graph g;
    const Dim steps = g.symbol({"steps", {0, 99}});
    const auto input = [&](const std::string& name, int64_t heads, int64_t size) {
      return g.input(name, {DType::F32, {1, heads, steps, size}});
    };
    // Two heads share each query and key. Keys no longer than 1 keep the memory from growing.
    const Tensor q = input("q", 1, key_size) * 0.2, k = input("k", 1, key_size) * 0.125, v = input("v", 2, value_size);
    const Tensor decays = input("decays", 2, 1) * 0.1 + 0.9, rates = input("rates", 2, 1) * 0.5 + 0.5;
    const Tensor state = g.state("memory", {DType::F32, {1, 2, key_size, value_size}});
    g.output("y", make(OpKind::DeltaRule, {q, k, v, decays, rates, state, g.setting("position")}) + v);
    check_in_pieces(g);
  }
}

TEST_SUITE_END();

}  // namespace rlxc
