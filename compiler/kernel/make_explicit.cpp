// The stages that spell out what a Program leaves implicit, on every target alike.

#include "compiler/kernel/stages.h"
#include "compiler/kernel/transform.h"
#include "runtime/base/error.h"

namespace rlxc {
namespace {

class Collectives : public Transform {
 public:
  using Transform::Transform;

 private:
  Value visit(const Body& body, const Op& op) override {
    if (op.code <= Opcode::Call) return keep(body, op);
    if (const uint32_t group = op.operands.back(); group != 0) {
      throw Error("{} in group {} needs other ranks. Multi-rank collective transport is not available inside a kernel",
                  info(op.code).name, group)
          .fix("use group 0, which on one rank is that rank alone");
    }
    if (op.code == Opcode::Broadcast && op.operands[1] != 0) {
      throw Error("broadcast has root {}, but there is only rank 0", op.operands[1]).fix("broadcast from root 0");
    }
    if (op.code == Opcode::AllGather || op.code == Opcode::ReduceScatter) {
      const Buffer from = buffer(op, 0), to = buffer(op, 1);
      const Value i = k.global_id(0);
      k.when(i < smaller(from.length(), to.length()), [&] { to.store(i, from.load(i)); });
    }
    return {};
  }
};

class Accesses : public Transform {
 public:
  Accesses(const Kernel& source, Builder& builder, bool checks_bounds)
      : Transform(source, builder), checks_bounds_(checks_bounds) {}

 private:
  Value visit(const Body& body, const Op& op) override {
    if (op.code == Opcode::Length) return cast(length(op.operands[0]), op.type.dtype);
    if (!checks_bounds_ || op.code < Opcode::Load || op.code > Opcode::Atomic) return keep(body, op);

    const Value index = operand(op, 1);
    Value position = cast(index, DType::I64);
    if (index.type.lanes < op.type.lanes) position = position + k.emit(Opcode::Ramp, {DType::I64, op.type.lanes}, {});
    Value inside = cast(position, DType::U64) < cast(length(op.operands[0]), DType::U64);
    if (op.code == Opcode::Atomic) {
      const Var old = k.var(k.literal(op.type, 0));
      k.when(inside, [&] { old.set(keep(body, op)); });
      return old.get();
    }
    if (op.operands.size() == info(op.code).max_operands()) inside = inside & operand(op, op.operands.size() - 1);
    if (op.code == Opcode::Load) return buffer(op).load(index, op.type.lanes, inside);
    buffer(op).store(index, operand(op, 2), op.type.lanes, inside);
    return {};
  }

  Value length(uint32_t slot) {
    Binding& binding = k.declarations().bindings[source_.binding(slot) - source_.bindings.data()];
    if (binding.count) return k.constant(DType::I64, *binding.count);
    if (!binding.count_argument) binding.count_argument = k.declarations().arguments++;
    return k.emit(Opcode::Argument, {DType::I64}, {*binding.count_argument});
  }

  bool checks_bounds_;
};

}  // namespace

Kernel lower_collectives(const Kernel& kernel) { return run_pass<Collectives>(kernel); }

Kernel lower_accesses(const Kernel& kernel, bool checks_bounds) { return run_pass<Accesses>(kernel, checks_bounds); }

}  // namespace rlxc
