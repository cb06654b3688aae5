#include "compiler/kernel/verify.h"

#include <algorithm>
#include <bit>
#include <span>
#include <unordered_map>

#include "runtime/base/text.h"

namespace rlxc {
namespace {

using enum Violation::Kind;

class Verifier {
 public:
  Verifier(const Kernel& kernel, bool is_lowered, bool allows_shadowing)
      : kernel_(kernel), is_lowered_(is_lowered), allows_shadowing_(allows_shadowing) {
    check(std::ranges::count(kernel.workgroup, 0U) == 0, ZeroWorkgroup);
    for (const Binding& binding : kernel.bindings) {
      check(kernel.binding(binding.slot) == &binding, DuplicateSlot);
      check(binding.is_local() == (binding.slot >= kFirstLocalSlot), MisplacedSlot);
      check(!binding.is_local() || binding.count.value_or(-1) >= 0, UnsizedBinding);
    }
    check_body(kernel.body);
  }

  std::vector<Violation> violations;

 private:
  struct Known {
    Type type;
    bool visible;
  };

  bool check(bool holds, Violation::Kind kind) {
    if (!holds) violations.push_back({kind, path_, position_});
    return holds;
  }

  void define(const Op& op) {
    if (check(op.result != 0, UndefinedValue)) {
      check(values_.emplace(op.result, Known{op.type, true}).second, Redefinition);
    }
  }

  void hide(const Op& op) {
    if (const auto known = values_.find(op.result); known != values_.end()) known->second.visible = false;
  }

  void check_body(const Body& body) {
    if (!check(path_.size() <= kMaxNesting, TooDeep)) return;
    const size_t outer_variables = variables_.size();
    for (size_t position = 0; position < body.ops.size(); ++position) {
      position_ = position;
      const Op& op = body.ops[position];
      const bool sound = check_operands(body, op);
      if (sound) check(is_well_typed(op), TypeMismatch);
      if (info(op.code).has_result) define(op);
      for (size_t i = 0; sound && i < op.operands.size(); ++i) {
        if (info(op.code).operand_kind(i) != 'C') continue;
        path_.push_back(op.operands[i]);
        check_body(body.children[op.operands[i]]);
        path_.pop_back();
      }
      if (op.code == Opcode::For) hide(op);
    }
    for (const Op& op : body.ops) hide(op);
    variables_.resize(outer_variables);
  }

  bool check_operands(const Body& body, const Op& op) {
    const OpcodeInfo& row = info(op.code);
    if (!check(op.operands.size() >= row.min_operands() && op.operands.size() <= row.max_operands(), OperandCount)) {
      return false;
    }
    const size_t before = violations.size();
    check(!is_lowered_ || (op.code < Opcode::Call && op.code != Opcode::Length), NotLowered);
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const uint32_t operand = op.operands[i];
      const char kind = row.operand_kind(i);
      if (kind == 'V') check(values_.contains(operand) && values_[operand].visible, UndefinedValue);
      if (kind == 'P') check(operand < body.literals.size(), IndexOutOfRange);
      if (kind == 'C') check(operand < body.children.size(), IndexOutOfRange);
      if (kind == 'A') check(operand < 3, IndexOutOfRange);
      if (kind == 'N' && op.code == Opcode::Argument) check(operand < kernel_.arguments, IndexOutOfRange);
      if (kind == 'N' && (op.code == Opcode::Call || op.code == Opcode::Block)) {
        check(operand < kernel_.names.size(), IndexOutOfRange);
      }
      if (kind == 'R' && check(operand < kernel_.variables.size(), UnboundVariable)) check_variable(op, operand);
      if (kind == 'S' && check(kernel_.binding(operand) != nullptr, UnknownSlot)) {
        const Binding& binding = *kernel_.binding(operand);
        const bool writable =
            binding.access != Access::Read && (binding.memory == Memory::Global || binding.is_local());
        check(writable ||
                  (op.code != Opcode::Store && op.code != Opcode::Atomic && op.code != Opcode::FragmentStore && i == 0),
              StoreToReadOnly);
      }
    }
    return violations.size() == before;
  }

  void check_variable(const Op& op, uint32_t variable) {
    if (op.code != Opcode::VariableInit) {
      check(std::ranges::count(variables_, variable) > 0, UnboundVariable);
      return;
    }
    const std::string& name = kernel_.variables[variable].name;
    const auto same_name = [&](uint32_t other) { return kernel_.variables[other].name == name; };
    check(allows_shadowing_ || name.empty() || std::ranges::none_of(variables_, same_name), Shadowing);
    variables_.push_back(variable);
  }

  bool is_well_typed(const Op& op) {
    const DType dtype = op.type.dtype;
    const auto type = [&](size_t i) { return values_[op.operands[i]].type; };
    const auto fits = [&](size_t i) { return type(i).lanes == 1 || type(i).lanes == op.type.lanes; };
    const auto is = [&](size_t i, DType wanted) {
      return i >= op.operands.size() || (type(i).dtype == wanted && fits(i));
    };
    const auto addresses = [&] {
      return kernel_.binding(op.operands[0])->dtype == dtype && is_integer(type(1).dtype) && fits(1);
    };
    const auto all_are = [&](DType wanted) {
      return is(0, wanted) && is(1, wanted) && is(2, wanted) && !is_half(wanted);
    };
    const bool scalar = op.type.lanes == 1;
    if (op.type.fragment != Fragment::None && !takes_fragments(op.code)) return false;
    if (op.type.lanes < 1 || op.type.lanes > 64 || !std::has_single_bit(static_cast<unsigned>(op.type.lanes))) {
      return false;
    }
    // clang-format off
    switch (op.code) {
      using enum Opcode;
      case Argument: return op.type == Type{DType::I64};
      case Ramp: return is_integer(dtype);
      case GroupId: case LocalId: case GlobalId: case Length: case SubgroupLane: case SubgroupSize:
        return is_integer(dtype) && scalar;
      case Floor: case Round: case Sqrt: case Fma: case Exp2: return all_are(dtype) && is_float(dtype);
      case Neg: case Abs: case Add: case Sub: case Mul: case Div: return all_are(dtype) && dtype != DType::Bool;
      case Not: case And: case Or: case Xor: case Min: case Max: return all_are(dtype) && !is_float(dtype);
      case Rem: case Shl: case Shr: return all_are(dtype) && is_integer(dtype);
      case Equal: case Less: case LessEqual: return dtype == DType::Bool && all_are(type(0).dtype);
      case Cast: return fits(0);
      case Bitcast: return size_of(dtype) * (fits(0) ? 1 : op.type.lanes) == size_of(type(0).dtype) * (fits(0) ? 1 : type(0).lanes) && std::min(dtype, type(0).dtype) != DType::Bool;
      case Select: return is(0, DType::Bool) && is(1, dtype) && is(2, dtype);
      case Copy: case SubgroupSwap: case SubgroupSum: return type(0) == op.type;
      case SubgroupShuffle: return type(0) == op.type && is_integer(type(1).dtype);
      case SubgroupBallot: return is(0, DType::Bool) && is_integer(dtype) && scalar;
      case SwapLanes: return type(0) == op.type && op.operands[1] < static_cast<uint32_t>(op.type.lanes);
      case Lane: return type(0).dtype == dtype && scalar && op.operands[1] < static_cast<uint32_t>(type(0).lanes);
      case Vector: return std::ssize(op.operands) == op.type.lanes && std::ranges::all_of(op.operands, [&](Id id) { return values_[id].type == Type{dtype}; });
      case DotBytes: case DotPairs: return all_are(DType::I32) && dtype == DType::I32;
      case PackHalves: return type(0) == Type{DType::F32, 2} && op.type == Type{DType::U32};
      case FragmentLoad: return addresses() && op.type.fragment != Fragment::None;
      case FragmentStore: return addresses() && type(2) == op.type && op.type.fragment == Fragment::Sums;
      case FragmentMultiply: return type(0).fragment == Fragment::Left && type(1).fragment == Fragment::Right && type(2) == op.type;
      case LoadMatrices: return is_integer(type(1).dtype) && op.type == Type{DType::U32, 4};
      case MultiplyMatrices: return type(0) == Type{DType::U32, 4} && type(1) == Type{DType::U32, 2} && type(2) == op.type;
      case AsyncCopy: return addresses() && kernel_.binding(op.operands[2])->dtype == dtype && type(4) == Type{DType::Bool};
      case VariableInit: case VariableRead: case VariableWrite:
        return kernel_.variables[op.operands[0]].type == op.type && is(1, dtype);
      case Load: return addresses() && is(2, DType::Bool);
      case Store: return addresses() && is(2, dtype) && is(3, DType::Bool);
      case Prefetch: return addresses() && scalar;
      case Atomic: return addresses() && is(2, dtype) && scalar && is_atomic(static_cast<Opcode>(op.operands[3]), dtype);
      case If: case IfElse: return type(0) == Type{DType::Bool};
      case For: return type(0) == op.type && type(1) == op.type && is_integer(dtype) && scalar;
      case AllGather: case ReduceScatter: return kernel_.binding(op.operands[0])->dtype == kernel_.binding(op.operands[1])->dtype;
      default: return true;
    }
    // clang-format on
  }

  static bool takes_fragments(Opcode code) {
    return code == Opcode::Literal || (code >= Opcode::VariableInit && code <= Opcode::VariableWrite) ||
           (code >= Opcode::FragmentLoad && code <= Opcode::FragmentMultiply);
  }

  // Copy stands for an exchange.
  static bool is_atomic(Opcode combine, DType dtype) {
    if (combine == Opcode::Add || combine == Opcode::Copy) return dtype != DType::Bool && !is_half(dtype);
    return combine >= Opcode::Min && combine <= Opcode::Xor && is_integer(dtype);
  }

  const Kernel& kernel_;
  bool is_lowered_, allows_shadowing_;
  std::vector<uint32_t> path_, variables_;
  size_t position_ = 0;
  std::unordered_map<Id, Known> values_;
};

}  // namespace

std::vector<Violation> find_violations(const Program& program) {
  return Verifier(program, false, program.allows_shadowing).violations;
}

std::vector<Violation> find_violations(const KernelDescriptor& descriptor) {
  return Verifier(descriptor, true, true).violations;
}

std::string summarize(const std::vector<Violation>& violations) {
  constexpr size_t kShown = 4;
  constexpr const char* kDescriptions[] = {
      "the workgroup size is 0 on an axis",
      "two bindings have one slot",
      "a slot is on the wrong side of 2^24",
      "a shared or scratch binding has no count",
      "a result id is defined twice",
      "a value is used where it is not defined",
      "a variable is used where it is not declared",
      "a variable shadows another",
      "a buffer is not declared",
      "an axis, or a pool, child, argument or name index, is out of range",
      "an op has the wrong number of operands",
      "an op's types do not fit",
      "a read-only buffer is written",
      "blocks nest deeper than 64",
      "a call, collective or buffer length is left",
  };
  const auto describe = [&](const Violation& violation) {
    const std::string text = kDescriptions[static_cast<int>(violation.kind)];
    return violation.kind <= UnsizedBinding
               ? text
               : fmt::format("{} (body [{}], op {})", text, join(violation.path), violation.op);
  };
  return join(std::span(violations).first(std::min(violations.size(), kShown)), "; ", describe) +
         (violations.size() > kShown ? "; ..." : "");
}

}  // namespace rlxc
