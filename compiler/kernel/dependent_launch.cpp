// A kernel that may start early sees what the launches before it wrote only once it has waited. It waits for one launch
// alone, so the order holds along a chain only if every kernel waits.

#include "compiler/kernel/stages.h"
#include "compiler/kernel/views.h"
#include "runtime/base/text.h"

namespace rlxc {
namespace {

Error before_the_wait(std::string_view deed) {
  return Error("an invocation may {} before it has waited for the previous launch", deed)
      .fix("call await_previous earlier, where every invocation reaches it");
}

void check_early_access(const Kernel& kernel, const Op& op) {
  if (!has_trait(op.code, kLoads | kStores)) return;
  const Binding& binding = *kernel.binding(AccessOp(op).buffer());
  if (binding.is_local() || binding.memory == Memory::Constant) return;
  if (has_trait(op.code, kStores)) throw before_the_wait("store to " + quote(binding.name));
  if (!op.is_settled) throw before_the_wait("read " + quote(binding.name));
}

// Checks what stands before the wait, and returns whether every path through the body waits.
bool check_until_wait(const Kernel& kernel, const Body& body) {
  for (const Op& op : body.ops) {
    if (op.code == Opcode::AwaitPrevious) return true;
    if (op.code == Opcode::Return) throw before_the_wait("return");
    check_early_access(kernel, op);
    bool waits = op.code == Opcode::IfElse || op.code == Opcode::Block;  // The others may skip their children.
    for (size_t i = 0; i < op.operands.size(); ++i) {
      if (info(op.code).operand_kind(i) == 'C' && !check_until_wait(kernel, body.children[op.operands[i]]))
        waits = false;
    }
    if (waits) return true;
  }
  return false;
}

}  // namespace

Kernel await_previous_launch(Kernel kernel) {
  const auto prepend_missing = [&](Opcode code) {
    if (!contains(kernel.body, code)) kernel.body.ops.insert(kernel.body.ops.begin(), Op{code, {}, 0, {}});
  };
  if (!contains(kernel.body, Opcode::AwaitPrevious)) {
    prepend_missing(Opcode::AwaitPrevious);
    prepend_missing(Opcode::LaunchDependents);
  }
  if (!check_until_wait(kernel, kernel.body)) throw before_the_wait("end");
  return kernel;
}

}  // namespace rlxc
