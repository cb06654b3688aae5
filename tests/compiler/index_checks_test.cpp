#include "compiler/graph/index_checks.h"

#include "compiler/driver/load.h"
#include "compiler/graph/control.h"
#include "compiler/graph/evaluate.h"
#include "compiler/graph/text_form.h"
#include "runtime/executable/decoder_interface.h"
#include "tests/support.h"

namespace rlxc {
namespace {

using enum DType;

Tensor checked_lookup(Tensor indices, const std::string& source = "lookup") {
  Graph& g = *indices.graph;
  g.source = source;
  require_indices(indices, {.limit = 3, .counts_from_end = true});
  return gather(g.weight("table", {test::array(F32, {3}, {10, 20, 30})}), indices, 0);
}

Arrays index_input(const std::vector<double>& values) {
  return {{"i", test::array(I64, {std::ssize(values)}, values)}};
}

Executable executable_of(const Graph& g) {
  return Compilation(g, test::backend()).generate(test::targets().front(), Entries::Both, KernelForm::Descriptor);
}

}  // namespace

TEST_CASE("indices whose range is proved are not checked, and only computed ones cost a launch") {
  Graph g;
  const Dim n = g.symbol({"n", {1, 3}});
  const Tensor i = g.input("i", {I64, {n}}), stored = g.weight("stored", {test::array(I64, {3}, {2, -3, 0})});
  for (const Tensor proved : {iota(g, {n}, 0), slice(stored, 0, 0, n), minimum(maximum(i, like(i, 0)), like(i, 2)),
                              argsort(i, {.k = n}), cast(i < like(i, 0), I32) * 2}) {
    g.output(fmt::format("y{}", g.outputs.size()), checked_lookup(proved));
  }
  const Executable plain = executable_of(g);
  CHECK(plain.index_checks.empty());

  require_indices(cast(i, I32), {3});
  require_indices(i, {3});
  const Executable direct = executable_of(g);
  CHECK(direct.index_checks.size() == 1);
  CHECK(direct.main.size() == plain.main.size());

  require_indices(i * 3, {3});
  const Executable computed = executable_of(g);
  CHECK(computed.index_checks.size() == 2);
  CHECK(computed.main.size() == plain.main.size() + 1);
}

TEST_CASE("a check leaves the rows of a batch independent, and survives as text") {
  Graph g;
  g.output("y", checked_lookup(g.input("i", {I64, {g.symbol({"n"})}}) + 1));
  CHECK(executable_of(g).batch_axes == Ints{0, 0});
  CHECK_FAILS_WITH(evaluate(parse_graph(to_text(g, WeightText::Located), ""), index_input({0, 2})), "the index 3");
}

TEST_CASE("a decoder refuses a position past its cache") {
  const Model model = test::compile(load_graph(RLXC_SOURCE_DIR "/tests/data/decoder-v1.gguf"));
  Context context(model);
  context.set(kCapacitySetting, 4);
  const auto run_at = [&](int64_t position) {
    context.set(kPositionSetting, position);
    return context.run({{kTokenInput, test::array(I64, {1, 2}, {1, 2})}}).size();
  };
  CHECK_FAILS_WITH(run_at(3), "is 3, and there is room only up to 2");
  CHECK_FAILS_WITH(run_at(-1), "is -1");
  CHECK(run_at(2) == 1);
}

TEST_SUITE_BEGIN("backend");

TEST_CASE("a computed index out of range is an error that names its node, and the context goes on") {
  Graph g;
  g.output("y", checked_lookup(g.input("i", {I64, {g.symbol({"n"})}}) + 1));
  const Model model = test::compile(g);
  Context context(model);
  std::vector<double> many(1000, 1);
  many[777] = -5;
  CHECK_FAILS_WITH(context.run(index_input({0, 2, 1})), "node 'lookup': the index 3 is out of range for 3 entries");
  CHECK_FAILS_WITH(context.run(index_input(many)), "the index -4 is");
  CHECK_FAILS_WITH(context.run(index_input({0x1p32})), "the index 4294967297 is");
  CHECK(test::values(context.run(index_input({-4, 1, 0}))[0]) == std::vector<double>{10, 30, 20});
  CHECK(context.run({{"i", Array::zeros(I64, {0})}})[0].size() == 0);

  const auto queue = [&](double index) {
    context.start(index_input({index}));
    return test::values(context.wait()[0]);
  };
  CHECK_FAILS_WITH(queue(7), "the index 8 is");
  CHECK(queue(1) == std::vector<double>{30});
}

TEST_CASE("indices in a device's buffer are checked too") {
  Graph g;
  g.output("y", checked_lookup(g.input("i", {I64, {2}})));
  const Model model = test::compile(g);
  Context context(model);
  const auto run = [&](double last) {
    const Context::Buffers buffers = test::device().upload({index_input({0, last}).at("i").data});
    return test::values(context.run(index_input({0, 0}), {}, buffers)[0]);
  };
  CHECK_FAILS_WITH(run(3), "node 'lookup': input 'i' holds 3 at position 1");
  CHECK(run(-1) == std::vector<double>{10, 30});
}

TEST_CASE("each trip of a loop is checked, and what init computes counts only where a run reaches it") {
  Graph g;
  const Dim trips = g.symbol({"trips"}), branches = g.symbol({"branches"});
  g.input("a", {U8, {trips}});
  g.input("b", {U8, {branches}});
  const Tensor index = declare_variable(g, "index", {I64, {}}), sum = declare_variable(g, "sum", {F32, {}});
  assign_variable("index", extent(g, 0));
  assign_variable("sum", like(sum, 0));
  begin_loop(g, trips);
  assign_variable("sum", sum + checked_lookup(index, "trip"));
  assign_variable("index", index + 1);
  end_loop(g);
  begin_loop(g, branches);
  const Tensor fixed = cast(g.weight("fixed", {test::array(F32, {2}, {1, 9})}), I64);
  assign_variable("sum", reshape(reduce(checked_lookup(fixed, "branch"), OpKind::Add, {0}), {}));
  end_loop(g);
  g.output("y", sum * 2);

  const Model model = test::compile(g);
  Context context(model);
  const auto run = [&](int64_t a, int64_t b) {
    return test::values(context.run({{"a", Array::zeros(U8, {a})}, {"b", Array::zeros(U8, {b})}})[0]);
  };
  CHECK_FAILS_WITH(run(5, 0), "node 'trip': the index 3 is");
  CHECK_FAILS_WITH(run(0, 1), "node 'branch': the index 9 is");
  CHECK(run(3, 0) == std::vector<double>{120});
}

TEST_SUITE_END();

}  // namespace rlxc
