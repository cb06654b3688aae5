#include <algorithm>
#include <span>

#include "compiler/kernel/stages.h"
#include "compiler/kernel/transform.h"

namespace rlxc {
namespace {

// Once invocations are trips of a loop, a return must end only its own trip. So it sets a flag that skips the rest.
class RemoveReturns : public Transform {
 public:
  RemoveReturns(const Kernel& source, Builder& builder)
      : Transform(source, builder), running_(k.var(k.constant(DType::Bool, 1))) {}

  void copy(const Body& body) override {
    if (&body != &source_.body && may_return(body, body.ops) != body.ops.size()) {
      k.when(running_.get(), [&] { copy_rest(body, body.ops); });  // It may be a later trip of a loop.
    } else {
      copy_rest(body, body.ops);
    }
  }

 private:
  static size_t may_return(const Body& body, std::span<const Op> ops) {
    return std::ranges::find_if(ops, [&](const Op& op) { return contains(body, op, Opcode::Return); }) - ops.begin();
  }

  void copy_rest(const Body& body, std::span<const Op> ops) {
    const size_t count = std::min(may_return(body, ops) + 1, ops.size());
    for (const Op& op : ops.first(count)) Transform::copy(body, op);
    if (count < ops.size()) k.when(running_.get(), [&] { copy_rest(body, ops.subspan(count)); });
  }

  Value visit(const Body& body, const Op& op) override {
    if (op.code != Opcode::Return) return keep(body, op);
    running_.set(k.constant(DType::Bool, 0));
    return {};
  }

  Var running_;
};

// Each stretch between barriers becomes a loop over the invocations. What outlives a stretch is kept in scratch memory,
// an entry for each invocation. All invocations agree on the control flow around a barrier, so the first one decides
// it.
class Serialize : public Transform {
 public:
  Serialize(const Kernel& source, Builder& builder)
      : Transform(source, builder), size_(source.workgroup), invocations_(size_[0] * size_[1] * size_[2]) {
    k.declarations().workgroup = {1, 1, 1};
  }

  void copy(const Body& body) override {
    if (in_stretch_) return Transform::copy(body);
    for (auto op = body.ops.begin(); op != body.ops.end();) {
      const auto stop =
          std::find_if(op, body.ops.end(), [&](const Op& next) { return contains(body, next, Opcode::Barrier); });
      if (op != stop) copy_stretch(body, {op, stop}, &body == &source_.body && stop == body.ops.end());
      if (stop == body.ops.end()) break;
      invocation_ = k.constant(DType::U32, 0);
      reload(*stop);
      if (stop->code != Opcode::Barrier) keep(body, *stop);
      op = stop + 1;
    }
  }

 private:
  struct Spill {
    Buffer buffer;
    int lanes;
  };

  Spill make_spill(Type type) {
    const Binding binding{"spill",          0, type.dtype, int64_t{invocations_} * type.lanes, Memory::Scratch,
                          Access::ReadWrite};
    return {k.declare(binding), type.lanes};
  }
  Value load(const Spill& spill) const { return spill.buffer.load(invocation_ * spill.lanes, spill.lanes); }
  void store(const Spill& spill, Value value) const {
    spill.buffer.store(invocation_ * spill.lanes, value, spill.lanes);
  }

  void reload(const Op& op) {
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const auto spill = spilled_values_.find(op.operands[i]);
      if (info(op.code).operand_kind(i) == 'V' && spill != spilled_values_.end()) {
        define(op.operands[i], load(spill->second));
      }
    }
  }

  void copy_stretch(const Body& body, std::span<const Op> ops, bool is_last) {
    std::map<Id, Spill> defined;
    in_stretch_ = true;
    k.loop(0, k.constant(DType::U32, invocations_), [&](Value invocation) {
      invocation_ = invocation;
      for (const Op& op : ops) {
        if (op.code == Opcode::VariableInit && !is_last)
          spilled_variables_.emplace(op.operands[0], make_spill(op.type));
        const Value result = visit(body, op);
        define(op.result, result);
        if (result && !is_last) store(defined.emplace(op.result, make_spill(op.type)).first->second, result);
      }
    });
    in_stretch_ = false;
    spilled_values_.merge(defined);
  }

  Value local_id(uint32_t axis) const {
    return invocation_ / (axis == 0 ? 1 : axis == 1 ? size_[0] : size_[0] * size_[1]) % size_.at(axis);
  }

  Value visit(const Body& body, const Op& op) override {
    reload(op);
    if (info(op.code).signature.starts_with('R') && spilled_variables_.contains(op.operands[0])) {
      const Spill& spill = spilled_variables_.at(op.operands[0]);
      if (op.code == Opcode::VariableRead) return load(spill);
      store(spill, operand(op, 1));
      return {};
    }
    const DType dtype = op.type.dtype;
    switch (op.code) {
      case Opcode::LocalId:
        return cast(local_id(op.operands[0]), dtype);
      case Opcode::GlobalId:
        return k.group_id(op.operands[0], dtype) * size_.at(op.operands[0]) + cast(local_id(op.operands[0]), dtype);
      default:
        return keep(body, op);
    }
  }

  std::array<uint32_t, 3> size_;
  uint32_t invocations_;
  bool in_stretch_ = false;
  Value invocation_;
  std::map<Id, Spill> spilled_values_;
  std::map<uint32_t, Spill> spilled_variables_;
};

}  // namespace

Kernel serialize_workgroup(const Kernel& kernel) { return run_pass<Serialize>(run_pass<RemoveReturns>(kernel)); }

}  // namespace rlxc
