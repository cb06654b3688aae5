#pragma once

#include "compiler/kernel/ir.h"

namespace rlxc {

struct Violation {
  enum class Kind : uint8_t {
    ZeroWorkgroup,
    DuplicateSlot,
    MisplacedSlot,
    UnsizedBinding,
    Redefinition,
    UndefinedValue,
    UnboundVariable,
    Shadowing,
    UnknownSlot,
    IndexOutOfRange,
    OperandCount,
    TypeMismatch,
    StoreToReadOnly,
    TooDeep,
    NotLowered,
  };

  Kind kind;
  std::vector<uint32_t> path;  // Child indices from the top body.
  size_t op = 0;
};

constexpr size_t kMaxNesting = 64;

// Every violation, in order.
std::vector<Violation> find_violations(const Program& program);
std::vector<Violation> find_violations(const KernelDescriptor& descriptor);

// The first few, for an error message.
std::string summarize(const std::vector<Violation>& violations);

}  // namespace rlxc
