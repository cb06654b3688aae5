#include <random>

#include "tests/compiler/kernel/run_program.h"

namespace rlxc {
namespace {

using enum DType;

struct Sample {
  Builder k;
  Buffer in = k.input("in", U32, 8), out = k.output("out", U32, 8);
  Value x = in.load(0);

  // The ops that are left, in order, without literals and the load of x.
  std::string rewritten() {
    Program program = k.finish();
    program.checks_bounds = false;
    lowered = lower_for_emit(program, test::kWideTarget);
    CHECK(lowered.stats.converged);
    for (const Rewrite& rewrite : descriptor_rewrites()) {
      const Kernel once = rewrite.apply(program);
      CHECK_MESSAGE(remove_dead_code(rewrite.apply(once)) == remove_dead_code(once), std::string(rewrite.name),
                    " is not idempotent");
    }
    std::vector<std::string_view> names;
    walk(lowered.descriptor.body, [&](const Op& op) {
      if (op.code != Opcode::Literal) names.push_back(info(op.code).name);
    });
    return join(std::span(names).subspan(1), " ");
  }

  Lowered lowered;
};

}  // namespace

TEST_CASE("integer algebra") {
  const std::vector<std::pair<Value (*)(Value), std::string>> rules = {
      {[](Value x) { return x * 8 * 4; }, "shl store"},
      {[](Value x) { return x / 16 >> 2; }, "shr store"},
      {[](Value x) { return x % 32 & 7; }, "and store"},
      {[](Value x) { return 3 + x + 4 - 7; }, "store"},
      {[](Value x) { return x / 3 / 5; }, "div store"},
      {[](Value x) { return (x + x * x) - x * x; }, "store"},
      {[](Value x) { return ~~(x | x) * 1 + (x ^ x); }, "store"},
      {[](Value x) { return select(x < x, x * 3, smaller(x, x)); }, "store"},
      {[](Value x) { return bitcast(cast(x, F32) * 3 * 5 + 1, U32); }, "cast mul mul add bitcast store"},
  };
  for (const auto& [expression, expected] : rules) {
    Sample sample;
    sample.out.store(0, expression(sample.x));
    CHECK(sample.rewritten() == expected);
  }
}

TEST_CASE_FIXTURE(Sample, "constant branches collapse, short loops unroll and empty ones go") {
  k.when(k.constant(U32, 1) < 2, [&] { out.store(0, x); }, [&] { out.store(1, x * x); });
  k.loop(2, 4, [&](Value i) { out.store(i, x); });
  k.loop(4, 4, [&](Value i) { out.store(i, x); });
  CHECK(rewritten() == "store store store");
}

TEST_CASE_FIXTURE(Sample, "invariants leave their loops, and loops that do not meet are fused") {
  const Buffer other = k.output("other", U32, 8);
  k.loop(0, x, [&](Value i) { out.store(i, x * x); });
  k.loop(0, x, [&](Value i) { other.store(i, x * x); });
  k.loop(0, x, [&](Value i) { other.store(i, other.load(0)); });
  CHECK(rewritten() == "mul for store store for load store");
}

TEST_CASE_FIXTURE(Sample, "stores are forwarded, and what is then dead goes, but never a host binding") {
  const Buffer tile = k.shared("tile", U32, 4);
  k.input("unused", U32);
  tile.store(1, x);
  out.store(0, 5);
  out.store(0, tile.load(1) + in.load(0));
  CHECK(rewritten() == "add store");
  CHECK(lowered.program.bindings.size() == 4);
  CHECK(lowered.descriptor.bindings.size() == 3);
  CHECK(lowered.stats.bindings_dropped() == 1);
}

TEST_CASE("statistics add up") {
  RewriteStats stats{{10, 2, 3}, {12, 2, 3}, 1, true};
  CHECK(stats.ops_removed() == 0);
  CHECK_FALSE(stats.no_change());
  stats.merge({{10, 1, 1}, {4, 1, 0}, 4, false});
  CHECK(stats.ops_removed() == 4);
  CHECK(to_string(stats) == "ops 20 -> 16, bindings 3 -> 3, literals 4 -> 3, not converged after 5 rounds");
}

TEST_CASE("folding agrees with the machine" * doctest::test_suite("backend")) {
  std::mt19937 random(3);
  const std::vector<double> numbers = {0, 1, 2, 3, 5, 8, 31, 32, 33, 100, -1, -8, 1e30, -1e30};
  std::vector<Opcode> binaries;
  for (const OpcodeInfo& row : all_opcodes()) {
    if (has_trait(row.code, kArithmetic) && row.signature == "VV") binaries.push_back(row.code);
  }
  for (const DType dtype : {U8, I8, I32, U32, I64, U64}) {
    // Each chain is computed twice: with its constants as literals, and loaded where no rewrite can see them.
    Builder k;
    const Array constants = test::array(dtype, {std::ssize(numbers)}, numbers), folded = Array::zeros(dtype, {150}),
                plain = Array::zeros(dtype, {150});
    const Buffer in = k.input("in", dtype, constants.size()), left = k.output("folded", dtype, 150),
                 right = k.output("plain", dtype, 150);
    for (int chain = 0; chain < 150; ++chain) {
      const auto start = static_cast<int64_t>(random() % numbers.size());
      Value b = in.load(start), a = chain % 3 == 0 ? k.constant(dtype, constants.get(start)) : b;
      Opcode code = Opcode::Add;
      for (int step = 0; step < 3; ++step) {
        if (random() % 2 == 0) code = binaries[random() % binaries.size()];
        const auto pick = static_cast<int64_t>(random() % numbers.size());
        a = cast(binary(code, a, k.constant(dtype, constants.get(pick))), dtype);
        b = cast(binary(code, b, in.load(pick)), dtype);
      }
      left.store(chain, a);
      right.store(chain, b);
    }
    test::run_program(k.finish(), {constants, folded, plain});
    CHECK_MESSAGE((folded.data.view() == plain.data.view()), to_string(dtype));
  }
}

}  // namespace rlxc
