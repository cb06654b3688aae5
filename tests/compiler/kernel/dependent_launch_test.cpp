#include "tests/compiler/kernel/run_program.h"

namespace rlxc {
namespace {

struct Ports {
  Builder& k;
  Buffer out, in, weight, tile;
};

KernelDescriptor lower_overlapping(const std::function<void(const Ports&)>& write, bool has_dependent_launch = true) {
  Target target = test::kWideTarget;
  target.has_async_copy = true;
  target.has_dependent_launch = has_dependent_launch;
  Builder k({32, 1, 1});
  write({k, k.output("out", DType::F32), k.input("in", DType::F32),
         k.declare({.name = "weight", .memory = Memory::Constant}), k.shared("tile", DType::F32, 32)});
  Program program = k.finish();
  program.checks_bounds = false;
  return lower_for_emit(program, target).descriptor;
}

std::vector<Opcode> order_of_effects(const Kernel& kernel) {
  std::vector<Opcode> codes;
  walk(kernel.body, [&](const Op& op) {
    if (info(op.code).effect != Effect::Pure) codes.push_back(op.code);
  });
  return codes;
}

}  // namespace

TEST_CASE("dependent launch: a kernel that does not wait is made to, first of all") {
  using enum Opcode;
  const auto copy = [](const Ports& p) { p.out.store(0, p.in.load(0)); };
  CHECK(order_of_effects(lower_overlapping(copy)) == std::vector{LaunchDependents, AwaitPrevious, Load, Store});
  CHECK(order_of_effects(lower_overlapping(copy, false)) == std::vector{Load, Store});
}

TEST_CASE("dependent launch: constant and settled bytes may be read early, and only constants cross the wait") {
  using enum Opcode;
  const auto write = [](const Ports& p) {
    const Value weight = p.weight.load(0), old = p.k.settled([&] { return p.in.load(1, 2); });  // It is split in two.
    const Value first = p.k.settled([&] { return p.in.load(0); });
    p.k.await_previous();
    const Value same_weight = p.weight.load(0), again = p.in.load(0);
    p.out.store(0, old + weight + first + same_weight + again, 2);
  };
  CHECK(order_of_effects(lower_overlapping(write)) == std::vector{Load, Load, Load, Load, AwaitPrevious, Load, Store});
  CHECK(test::count_ops(lower_overlapping(write, false), AwaitPrevious) == 0);
}

TEST_CASE("dependent launch: whatever comes too early is rejected") {
  const auto before_wait = [](const std::function<void(const Ports&)>& early) {
    return lower_overlapping([&](const Ports& p) {
      early(p);
      p.k.await_previous();
      p.out.store(1, p.tile.load(0));
    });
  };
  const auto for_one = [](const Ports& p, const Builder::Block& body) { p.k.when(p.k.local_id(0) < 1, body); };
  CHECK_FAILS_WITH(before_wait([](const Ports& p) { p.out.store(0, 1); }), "may store to");
  CHECK_FAILS_WITH(before_wait([](const Ports& p) { p.k.settled([&] { p.out.atomic(Opcode::Add, 0, 1); }); }),
                   "may store to");
  CHECK_FAILS_WITH(before_wait([](const Ports& p) { p.tile.store(0, p.in.load(0)); }), "may read");
  CHECK_FAILS_WITH(before_wait([](const Ports& p) { p.tile.copy_async(0, p.in, 0, 4); }), "may read");
  CHECK_FAILS_WITH(before_wait([&](const Ports& p) { for_one(p, [&] { p.k.return_(); }); }), "may return");
  CHECK_FAILS_WITH(lower_overlapping([&](const Ports& p) { for_one(p, [&] { p.k.await_previous(); }); }), "may end");
  CHECK_NOTHROW(before_wait([](const Ports& p) { p.tile.copy_async(0, p.weight, 0, 4); }));
  CHECK_NOTHROW(before_wait([](const Ports& p) { p.k.settled([&] { p.tile.copy_async(0, p.in, 0, 4); }); }));
}

}  // namespace rlxc
