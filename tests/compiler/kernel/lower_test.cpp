#include <algorithm>

#include "compiler/kernel/verify.h"
#include "tests/compiler/kernel/run_program.h"

namespace rlxc {
namespace {

using enum DType;
using test::kWideTarget;
using test::words;
using Values = std::vector<double>;

Program stack_machine(uint32_t width = 256) {
  Builder k({width, 1, 1});
  const Buffer instructions = k.input("instrs", U32, 7), results = k.output("results", U32, 1);
  const Value tid = k.global_id(0), zero = k.constant(U32, 0);
  k.when(tid < 1, [&] {
    const Var s0 = k.var(zero, 1, "s0"), s1 = k.var(zero, 1, "s1"), s2 = k.var(zero, 1, "s2"),
              s3 = k.var(zero, 1, "s3");
    k.loop(zero, 7, [&](Value pc) {
      const Value word = instructions.load(tid * 7 + pc), op = word & 255;
      const auto push = [&] { s3.set(s2.get()), s2.set(s1.get()), s1.set(s0.get()); };
      const auto pop = [&] { s1.set(s2.get()), s2.set(s3.get()), s3.set(zero); };
      k.when(equal(op, 0), [&] { push(), s0.set(word >> 8); });
      k.when(equal(op, 1), [&] { s0.set(s0 + s1), pop(); });
      k.when(equal(op, 2), [&] { s0.set(s0 * s1), pop(); });
      k.when(equal(op, 3), push);
      k.when(equal(op, 4), [&] {
        const Value saved = k.let(s0);
        s0.set(s1.get()), s1.set(saved);
      });
    });
    results.store(tid, s0);
  });
  return k.finish();
}

bool writes_a_copy(const Kernel& kernel, const Body& body, std::string_view variable) {
  for (const Op& write : body.ops) {
    if (write.code != Opcode::VariableWrite || kernel.variables[write.operands[0]].name != variable) continue;
    if (std::ranges::any_of(body.ops,
                            [&](const Op& op) { return op.code == Opcode::Copy && op.result == write.operands[1]; }))
      return true;
  }
  return std::ranges::any_of(body.children, [&](const Body& child) { return writes_a_copy(kernel, child, variable); });
}

Program collective(const std::function<void(Builder&, Buffer, Buffer)>& body) {
  Builder k({64, 1, 1});
  const Buffer input = k.input("input", U32, 4), out = k.output("out", U32, 4);
  body(k, input, out);
  return k.finish();
}

Program function_of(const std::function<void(Builder&, Value, Buffer)>& body) {
  Builder k;
  const Value x = k.input("x", U32, 1).load(0);
  body(k, x, k.output("y", U32, 1));
  return k.finish();
}

}  // namespace

TEST_SUITE_BEGIN("backend");

TEST_CASE("lowering: a plain store") {
  Builder k({64, 1, 1});
  k.output("out", U32, 16).store(k.global_id(0), 7);
  const Program program = k.finish();
  const Lowered lowered = lower_for_emit(program, kWideTarget);
  CHECK(lowered.program.workgroup == std::array{64U, 1U, 1U});
  CHECK(lowered.descriptor.workgroup == std::array{64U, 1U, 1U});
  CHECK(lowered.descriptor.bindings.size() == 1);
  CHECK(find_violations(lowered.descriptor).empty());
  CHECK(lowered.stats.rounds >= 1);

  const Array out = words(Values(64, 0));
  test::run_program(program, {out});
  Values expected(16, 7);
  expected.resize(64);
  CHECK(test::values(out) == expected);
}

TEST_CASE("lowering: a zero dispatch") {
  CHECK_FAILS_WITH(lower_for_emit(Builder({0, 1, 1}).finish(), kWideTarget), "KernelDescriptor");
}

TEST_CASE("lowering: all_gather among all ranks is a copy") {
  const Program program = collective([](Builder& k, Buffer input, Buffer out) {
    k.region("nested", [&] { k.all_gather(input, out); });
    k.all_reduce(out, Opcode::Add);
    k.broadcast(out, 0);
  });
  const Lowered lowered = lower_for_emit(program, kWideTarget);
  for (const Opcode code : {Opcode::AllGather, Opcode::AllReduce, Opcode::Broadcast})
    CHECK(test::count_ops(lowered.program, code) == 0);
  CHECK(find_violations(lowered.descriptor).empty());
  const Array out = words({0, 0, 0, 0});
  test::run_program(program, {words({1, 2, 3, 4}), out});
  CHECK(test::values(out) == Values{1, 2, 3, 4});
}

TEST_CASE("lowering: other ranks need a transport") {
  const Program scatter =
      collective([](Builder& k, Buffer input, Buffer out) { k.reduce_scatter(input, out, Opcode::Add, 7); });
  CHECK_FAILS_WITH(lower_for_emit(scatter, kWideTarget),
                   "reduce_scatter in group 7 needs other ranks. Multi-rank collective transport");
  CHECK_FAILS_WITH(lower_for_emit(collective([](Builder& k, Buffer, Buffer out) { k.broadcast(out, 3); }), kWideTarget),
                   "root 3");
}

TEST_CASE("lowering: a swap keeps its snapshot") {
  const KernelDescriptor descriptor = lower_for_emit(stack_machine(), kWideTarget).descriptor;
  CHECK(writes_a_copy(descriptor, descriptor.body, "s1"));
  for (const auto& [instructions, expected] :
       {std::pair<Values, double>{{768, 1280, 4, 3, 2, 4, 1}, 14}, {{2560, 1024, 1536, 4, 3, 2, 1}, 22}}) {
    const Array result = words({0});
    const Target& target = test::targets().front();
    test::run_program(stack_machine(target.is_simt() ? std::min(target.max_invocations, 256) : 256),
                      {words(instructions), result});
    CHECK(test::values(result) == Values{expected});
  }
}

TEST_CASE("calls are inlined, and bad ones are named") {
  Library library = {
      {"double", function_of([](Builder&, Value x, Buffer y) { y.store(0, x + x); })},
      {"quadruple", function_of([](Builder& k, Value x, Buffer y) {
         y.store(0, k.call("double", U32, {k.call("double", U32, {x})}));
       })},
      {"endless", function_of([](Builder& k, Value x, Buffer y) { y.store(0, k.call("endless", U32, {x})); })},
      {"silent", function_of([](Builder&, Value, Buffer) {})},
  };
  (library["opaque"] = library["double"]).inlinable = false;
  const auto run = [&](const std::string& callee, size_t arguments = 1) {
    const Array out = words({0});
    const Program program =
        function_of([&](Builder& k, Value x, Buffer y) { y.store(0, k.call(callee, U32, std::vector(arguments, x))); });
    test::run_program(program, {words({5}), out}, {1, 1, 1}, test::targets().front(), library);
    return test::values(out)[0];
  };
  CHECK(run("quadruple") == 20);
  CHECK_FAILS_WITH(run("absent"), "inlining failed: there is no Program named 'absent'");
  CHECK_FAILS_WITH(run("endless"), "calls itself");
  CHECK_FAILS_WITH(run("double", 2), "takes 1 arguments, not 2");
  CHECK_FAILS_WITH(run("silent"), "exactly one output");
  CHECK_FAILS_WITH(run("opaque"), "not inlinable");
}

TEST_CASE("a Program's accesses are checked, and its arithmetic is total") {
  Builder k;
  const Buffer in = k.input("in", U32), out = k.output("out", U32);
  const Value zero = in.load(0), seven = in.load(1);
  for (int i = 0;
       const Value x : {in.load(2), in.load(zero - 1), seven / zero, seven % zero, seven << (seven + 26), in.length()})
    out.store(i++, x);
  out.store(6, 1);
  const Array results = words(Values(6, 9));
  test::run_program(k.finish(), {words({0, 7}), results});
  CHECK(test::values(results) == Values{0, 0, 0xFFFFFFFF, 0, 14, 2});
}

TEST_CASE("a wide workgroup with barriers, returns and atomics runs") {
  Builder k({4, 2, 1});
  const Buffer in = k.input("in", U32), out = k.output("out", U32), tree = k.shared("tree", U32, 8);
  const Value self = k.local_id(1) * 4 + k.local_id(0), own = in.load(k.group_id(0) * 8 + self);
  const Var distance = k.var(k.constant(U32, 4));
  tree.store(self, own);
  k.loop(0, k.constant(U32, 3) + in.load(99), [&](Value) {
    k.barrier();
    k.when(self < distance, [&] { tree.store(self, tree.load(self) + tree.load(self + distance)); });
    distance.set(distance >> 1);
  });
  k.barrier();
  k.when(self > 1, [&] { k.return_(); });
  out.atomic(Opcode::Add, self, tree.load(0) * 100 + own);
  const Array sums = words({0, 0, 0});
  test::run_program(k.finish(), {words({1, 2, 3, 4, 5, 6, 7, 8, 10, 20}), sums}, {2, 1, 1});
  CHECK(test::values(sums) == Values{6611, 6622, 0});
}

TEST_SUITE_END();

}  // namespace rlxc
