// The stages that spell out what a Program leaves implicit, on every target alike.

#include "compiler/kernel/stages.h"
#include "compiler/kernel/transform.h"
#include "compiler/kernel/views.h"
#include "runtime/base/error.h"

namespace rlxc {
namespace {

class Collectives : public Transform {
 public:
  using Transform::Transform;

 private:
  Value visit(const Body& body, const Op& op) override {
    if (!has_trait(op.code, kCollective)) return keep(body, op);
    if (const uint32_t group = op.operands.back(); group != 0) {
      throw Error("{} in group {} needs other ranks. Multi-rank collective transport is not available inside a kernel",
                  info(op.code).name, group)
          .fix("use group 0, which on one rank is that rank alone");
    }
    if (op.code == Opcode::Broadcast && op.operands[1] != 0) {
      throw Error("broadcast has root {}, but there is only rank 0", op.operands[1]).fix("broadcast from root 0");
    }
    if (op.code == Opcode::AllGather || op.code == Opcode::ReduceScatter) {
      const Buffer from = buffer(op.operands[0]), to = buffer(op.operands[1]);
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
    if (!checks_bounds_ || !has_trait(op.code, kElementAccess)) return keep(body, op);

    const AccessOp access(op);
    const Value index = mapped(access.index());
    Value position = cast(index, DType::I64);
    if (index.type.lanes < op.type.lanes) position = position + k.ramp({DType::I64, op.type.lanes});
    Value inside = cast(position, DType::U64) < cast(length(access.buffer()), DType::U64);
    if (op.code == Opcode::Atomic) {
      const Var old = k.var(k.literal(op.type, 0));
      k.when(inside, [&] { old.set(keep(body, op)); });
      return old.get();
    }
    if (access.mask()) inside = inside & mapped(access.mask());
    if (op.code == Opcode::Load) return buffer(access.buffer()).load(index, op.type.lanes, inside);
    buffer(access.buffer()).store(index, mapped(StoreOp(op).value()), op.type.lanes, inside);
    return {};
  }

  Value length(Slot slot) {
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
