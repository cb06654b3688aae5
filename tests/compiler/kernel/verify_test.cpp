#include "compiler/kernel/verify.h"

#include "tests/compiler/kernel/run_program.h"

namespace rlxc {
namespace {

using enum Violation::Kind;

// Ops: 0 global_id, 1 literal, 2 less, 3 if { 0 add, 1 store }, 4 store.
KernelDescriptor sound_descriptor() {
  Builder k;
  const Buffer out = k.output("out", DType::U32, 4);
  k.shared("tile", DType::U32, 4);
  const Value i = k.global_id(0);
  k.when(i < 4, [&] { out.store(i, i + i); });
  out.store(i, i);
  return {k.finish()};
}

}  // namespace

TEST_CASE("the verifier names each kind of fault") {
  using Change = void (*)(KernelDescriptor&);
  const std::vector<std::pair<Violation::Kind, Change>> faults = {
      {ZeroWorkgroup, [](KernelDescriptor& d) { d.workgroup[2] = 0; }},
      {DuplicateSlot, [](KernelDescriptor& d) { d.bindings.push_back(d.bindings[0]); }},
      {MisplacedSlot, [](KernelDescriptor& d) { d.bindings[1].slot = 5; }},
      {MisplacedSlot, [](KernelDescriptor& d) { d.bindings[1].memory = Memory::Global; }},
      {UnsizedBinding, [](KernelDescriptor& d) { d.bindings[1].count.reset(); }},
      {Redefinition, [](KernelDescriptor& d) { d.body.ops.push_back(d.body.ops[0]); }},
      {UndefinedValue, [](KernelDescriptor& d) { std::swap(d.body.ops[1], d.body.ops[2]); }},
      {UndefinedValue, [](KernelDescriptor& d) { d.body.ops[4].operands[2] = d.body.children[0].ops[0].result; }},
      {IndexOutOfRange, [](KernelDescriptor& d) { d.body.literals.clear(); }},
      {IndexOutOfRange, [](KernelDescriptor& d) { d.body.children.clear(); }},
      {IndexOutOfRange, [](KernelDescriptor& d) { d.body.ops[0].operands[0] = 3; }},
      {OperandCount, [](KernelDescriptor& d) { d.body.ops[1].operands.clear(); }},
      {OperandCount, [](KernelDescriptor& d) { d.body.ops[4].operands.pop_back(); }},
      {UnknownSlot, [](KernelDescriptor& d) { d.body.ops[4].operands[0] = 9; }},
      {TypeMismatch, [](KernelDescriptor& d) { d.body.ops[1].type.dtype = DType::F32; }},
      {StoreToReadOnly, [](KernelDescriptor& d) { d.bindings[0].memory = Memory::Uniform; }},
      {UnboundVariable,
       [](KernelDescriptor& d) { d.body.ops.push_back({Opcode::VariableWrite, {DType::U32}, 0, {0, 1}}); }},
      {NotLowered, [](KernelDescriptor& d) { d.body.ops.push_back({Opcode::AllReduce, {}, 0, {0, 0, 0}}); }},
  };
  CHECK(find_violations(sound_descriptor()).empty());
  for (const auto& [kind, change] : faults) {
    KernelDescriptor descriptor = sound_descriptor();
    change(descriptor);
    const std::vector<Violation> violations = find_violations(descriptor);
    REQUIRE_FALSE(violations.empty());
    CHECK_MESSAGE(violations[0].kind == kind, summarize(violations));
  }
}

TEST_CASE("violations have a path, and a summary shows the first four") {
  KernelDescriptor descriptor = sound_descriptor();
  descriptor.body.children[0].ops[1].operands[0] = 9;
  CHECK(summarize(find_violations(descriptor)) == "a buffer is not declared (body [0], op 1)");
  descriptor.body.ops.erase(descriptor.body.ops.begin());
  CHECK(find_violations(descriptor).size() == 7);
  CHECK(summarize(find_violations(descriptor)).ends_with("; ..."));
}

TEST_CASE("a Program may not shadow unless it asks to, nor nest too deep") {
  Builder k;
  k.var(k.global_id(0), 1, "x");
  k.region("inner", [&] { k.var(k.global_id(0), 1, "x"); });
  Program program = k.finish();
  CHECK_FAILS_WITH(lower_for_emit(program, test::kWideTarget), "shadows");
  program.allows_shadowing = true;
  CHECK(find_violations(program).empty());

  Builder deep;
  const std::function<void(size_t)> nest = [&](size_t levels) {
    if (levels > 0) deep.region("level", [&] { nest(levels - 1); });
  };
  nest(kMaxNesting + 1);
  CHECK_FAILS_WITH(lower_for_emit(deep.finish(), test::kWideTarget), "deeper than 64");
}

}  // namespace rlxc
