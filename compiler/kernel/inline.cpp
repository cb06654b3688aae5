#include <algorithm>

#include "compiler/kernel/stages.h"
#include "compiler/kernel/transform.h"
#include "compiler/kernel/verify.h"
#include "compiler/kernel/views.h"
#include "runtime/base/text.h"

namespace rlxc {
namespace {

// Copies a caller, or one callee into it.
class Inliner : public Transform {
 public:
  Inliner(const Kernel& source, Builder& builder, const Library& library)
      : Transform(source, builder), library_(library) {}

 private:
  Value visit(const Body& body, const Op& op) override {
    if (op.code == Opcode::Call) return expand_call(op);
    return result_ ? visit_in_callee(body, op) : keep(body, op);
  }

  const Program& find_callee(const std::string& name, const Op& call) const {
    const auto found = library_.find(name);
    if (found == library_.end()) throw Error("there is no Program named '{}'", name).fix("add it to the library");
    const Program& callee = found->second;
    if (std::ranges::count(stack_, name) > 0) {
      throw Error("'{}' calls itself", name).fix("write the recursion as a loop");
    }
    if (!callee.inlinable) throw Error("'{}' is marked as not inlinable", name).fix("remove the mark, or the call");
    if (const auto violations = find_violations(callee); !violations.empty()) {
      throw Error("'{}' is invalid: {}", name, summarize(violations)).fix("correct that Program");
    }
    const size_t parameters = std::ranges::count(callee.bindings, Access::Read, &Binding::access);
    if (parameters != call.operands.size() - 1) {
      throw Error("'{}' takes {} arguments, not {}", name, parameters, call.operands.size() - 1)
          .fix("pass one for each read-only buffer");
    }
    bool writes = false;
    walk(callee.body, [&](const Op& op) { writes = writes || op.code == Opcode::Store; });
    if (callee.bindings.size() != parameters + 1 || !writes) {
      throw Error("'{}' does not write exactly one output", name)
          .fix("give it one writable buffer, and store its result there");
    }
    return callee;
  }

  Value expand_call(const Op& call) {
    const std::string& name = source_.names[call.operands[0]];
    const Program& callee = find_callee(name, call);
    Inliner inner(callee, k, library_);
    inner.stack_ = stack_;
    inner.stack_.push_back(name);
    inner.lanes_ = std::max(lanes_, call.type.lanes);
    inner.result_ = k.var(k.literal({call.type.dtype}, 0), inner.lanes_);
    for (size_t next = 1; const Binding& binding : callee.bindings) {
      const Value given = binding.access == Access::Read ? inner.arguments_[binding.slot] = operand(call, next++)
                                                         : inner.result_->get();
      if (given.type.dtype != binding.dtype) {
        throw Error("'{}' has {} for '{}', but the call has {}", name, binding.dtype, binding.name, given.type.dtype)
            .fix("cast it");
      }
    }
    inner.copy(callee.body);
    return inner.result_->get();
  }

  Value visit_in_callee(const Body& body, const Op& op) {
    switch (op.code) {
      case Opcode::Load:
        return arguments_.contains(AccessOp(op).buffer()) ? arguments_[AccessOp(op).buffer()] : result_->get();
      case Opcode::Store:
        result_->set(mapped(StoreOp(op).value()));
        return {};
      case Opcode::Length:
        return k.constant(op.type.dtype, 1);
      case Opcode::VariableInit:
        variables_.insert_or_assign(op.operands[0], k.var(operand(op, 1), lanes_));
        return {};
      case Opcode::VariableRead:
        return variables_.at(op.operands[0]).get();
      case Opcode::VariableWrite:
        variables_.at(op.operands[0]).set(operand(op, 1));
        return {};
      case Opcode::Block:
        copy(body.children[op.operands[0]]);
        return {};
      default:
        break;
    }
    if (op.code == Opcode::Return || op.code == Opcode::Argument || info(op.code).signature.starts_with('S')) {
      throw Error("'{}' uses {}, which a callee cannot", stack_.back(), info(op.code).name)
          .fix("do that in the caller");
    }
    Op widened = op;
    for (size_t i = 0; !has_trait(op.code, kNests) && i < op.operands.size(); ++i) {
      if (info(op.code).operand_kind(i) == 'V') {
        widened.type.lanes = std::max(widened.type.lanes, operand(op, i).type.lanes);
      }
    }
    return keep(body, widened);
  }

  const Library& library_;
  std::vector<std::string> stack_;
  int lanes_ = 1;
  std::optional<Var> result_;
  std::map<uint32_t, Value> arguments_;
  std::map<uint32_t, Var> variables_;
};

}  // namespace

Kernel inline_calls(const Kernel& kernel, const Library& library) { return run_pass<Inliner>(kernel, library); }

}  // namespace rlxc
