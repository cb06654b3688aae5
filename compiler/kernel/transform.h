#pragma once

#include "compiler/kernel/builder.h"

namespace rlxc {

// The base of every pass over a valid kernel: it copies the kernel op by op, and a pass overrides what it changes.
// Copying renumbers values and drops unused literals and child bodies, so no pass has to.
class Transform {
 public:
  Transform(const Kernel& source, Builder& builder) : source_(source), k(builder) {}
  Transform(const Transform&) = delete;
  Transform& operator=(const Transform&) = delete;
  virtual ~Transform() = default;

  virtual void copy(const Body& body);

 protected:
  // Emits what stands for `op`, and returns what stands for its result.
  virtual Value visit(const Body& body, const Op& op) { return keep(body, op); }

  void copy(const Body& body, const Op& op) {
    define(op.result, k.settled([&] { return visit(body, op); }, op.is_settled));
  }
  Value keep(const Body& body, const Op& op);
  std::vector<uint32_t> new_operands(const Body& body, const Op& op);  // This copies its children.
  Value mapped(Id old) const { return old ? values_[old] : Value(); }
  Value operand(const Op& op, size_t position) const { return mapped(op.operands[position]); }
  Buffer buffer(Slot slot) const { return {&k, slot, source_.binding(slot)->dtype}; }
  void define(Id old, Value value);
  std::optional<int64_t> integer(Value value) const;  // If it is an integer or bool literal.

  const Kernel& source_;
  Builder& k;

 private:
  std::vector<Value> values_;
};

template <class Pass, class... Arguments>
Kernel run_pass(const Kernel& kernel, const Arguments&... arguments) {
  Builder builder(kernel);
  Pass(kernel, builder, arguments...).copy(kernel.body);
  return builder.finish();
}

}  // namespace rlxc
