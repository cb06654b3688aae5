#include "compiler/kernel/verify.h"

#include <algorithm>
#include <bit>
#include <span>
#include <unordered_map>

#include "compiler/kernel/views.h"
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
      if (has_trait(op.code, kHasResult)) define(op);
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
    check(!is_lowered_ || !has_trait(op.code, kProgramOnly), NotLowered);
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const uint32_t operand = op.operands[i];
      const char kind = row.operand_kind(i);
      if (kind == 'V') check(values_.contains(operand) && values_[operand].visible, UndefinedValue);
      if (kind == 'P') check(operand < body.literals.size(), IndexOutOfRange);
      if (kind == 'C') check(operand < body.children.size(), IndexOutOfRange);
      if (kind == 'A') check(operand < 3, IndexOutOfRange);
      if (kind == 'N' && op.code == Opcode::Argument) check(operand < kernel_.arguments, IndexOutOfRange);
      if (kind == 'L') check(operand < kernel_.names.size(), IndexOutOfRange);
      if (kind == 'O') check(operand < all_opcodes().size(), IndexOutOfRange);
      if (kind == 'R' && check(operand < kernel_.variables.size(), UnboundVariable)) check_variable(op, operand);
      if (kind == 'S' && check(kernel_.binding(operand) != nullptr, UnknownSlot)) {
        const Binding& binding = *kernel_.binding(operand);
        const bool writable =
            binding.access != Access::Read && (binding.memory == Memory::Global || binding.is_local());
        check(writable || (i == 0 && !has_trait(op.code, kStores)), StoreToReadOnly);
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

  Type type_of(Id id) const { return values_.at(id).type; }
  bool fits(const Op& op, Id id) const { return type_of(id).lanes == 1 || type_of(id).lanes == op.type.lanes; }
  bool is(const Op& op, Id id, DType wanted) const { return !id || (type_of(id).dtype == wanted && fits(op, id)); }

  bool is_well_typed(const Op& op) const {
    if (op.type.fragment != Fragment::None && !has_trait(op.code, kTakesFragments)) return false;
    if (op.type.lanes < 1 || op.type.lanes > 64 || !std::has_single_bit(static_cast<unsigned>(op.type.lanes))) {
      return false;
    }
    if (has_trait(op.code, kArithmetic)) return is_sound_arithmetic(op);
    if (op.code == Opcode::BoxCopy) return is_sound_box(BoxCopyOp(op));
    if (has_trait(op.code, kLoads | kStores) || op.code == Opcode::Prefetch) return is_sound_access(AccessOp(op));

    const DType dtype = op.type.dtype;
    const bool scalar = op.type.lanes == 1;
    const auto type = [&](size_t i) { return type_of(op.operands[i]); };
    const auto first_are = [&](size_t count, DType wanted) {
      return std::ranges::all_of(std::span(op.operands).first(count), [&](Id id) { return is(op, id, wanted); });
    };
    const auto names_half = [&] { return is_half(static_cast<DType>(op.operands[1])); };
    // clang-format off
    switch (op.code) {
      using enum Opcode;
      using enum DType;
      case Argument: return op.type == Type{I64};
      case Ramp: return is_integer(dtype);
      case GroupId: case LocalId: case GlobalId: case GroupCount: case Length: case SubgroupLane: case SubgroupSize:
        return is_integer(dtype) && scalar;
      case Fmax: return dtype == F32 && first_are(2, dtype);
      case Exp2: return is_float(dtype) && !is_half(dtype) && first_are(1, dtype);
      case Copy: case SubgroupSwap: case SubgroupSum: return type(0) == op.type;
      case SubgroupShuffle: return type(0) == op.type && is_integer(type(1).dtype);
      case SubgroupBallot: return first_are(1, Bool) && is_integer(dtype) && scalar;
      case SwapLanes: return type(0) == op.type && op.operands[1] < static_cast<uint32_t>(op.type.lanes);
      case Shuffle: return !scalar && type(0) == op.type && type(1) == op.type && type(2) == Type{I32, op.type.lanes};
      case Lane: return type(0).dtype == dtype && scalar && op.operands[1] < static_cast<uint32_t>(type(0).lanes);
      case Vector:
        return std::ssize(op.operands) == op.type.lanes &&
               std::ranges::all_of(op.operands, [&](Id id) { return type_of(id) == Type{dtype}; });
      case DotBytes: return first_are(3, I32) && dtype == I32 && op.operands[3] <= 8;
      case LookUp: return first_are(1, I32) && dtype == I32 && (op.operands[1] == 0 || op.operands[1] == 4);
      case DotPairs: return first_are(2, I32) && is(op, op.operands[2], dtype) && (dtype == I32 || dtype == F32);
      case PackHalves: return type(0) == Type{F32, 2} && op.type == Type{U32} && names_half();
      case UnpackHalves: return type(0) == Type{U32} && op.type == Type{F32, 2} && names_half();
      case FmaHalves: return first_are(3, U32) && op.type == Type{U32};
      case PickBytes: return first_are(2, U32) && op.type == Type{U32} && (op.operands[2] & ~0x7777U) == 0;
      case RoundToTf32: return first_are(1, F32) && dtype == U32;
      case FragmentMultiply: case MultiplyMatrices: return is_sound_product(ProductOp(op));
      case DescribeMatrix: return is_shared(op.operands[0]) && type(1) == Type{I32} && op.type == Type{U64};
      case WarpgroupMultiply: return is_sound_product(WarpgroupMultiplyOp(op));
      case MbarrierInit: case MbarrierArrive: case MbarrierWait:
        return holds_mbarriers(op.operands[0]) && (op.code == MbarrierInit || are_i32(std::span(op.operands).subspan(1)));
      case FragmentScale: return op.type.fragment == Fragment::Accumulators && type(0) == op.type && type(1) == op.type;
      case VariableRead: return kernel_.variables[op.operands[0]].type == op.type;
      case VariableInit: case VariableWrite:
        return kernel_.variables[op.operands[0]].type == op.type && is(op, op.operands[1], dtype);
      case If: case IfElse: return type(0) == Type{Bool};
      case For: return type(0) == op.type && type(1) == op.type && is_integer(dtype) && scalar;
      case AllGather: case ReduceScatter:
        return kernel_.binding(op.operands[0])->dtype == kernel_.binding(op.operands[1])->dtype;
      default: return true;
    }
    // clang-format on
  }

  bool is_sound_arithmetic(const Op& op) const {
    const DType dtype = op.type.dtype;
    const Id first = op.operands[0];
    const Type given = type_of(first);
    const auto all_are = [&](DType wanted) {
      return !is_half(wanted) && std::ranges::all_of(op.operands, [&](Id id) { return is(op, id, wanted); });
    };
    if (has_trait(op.code, kComparison)) return dtype == DType::Bool && all_are(given.dtype);
    // clang-format off
    switch (op.code) {
      using enum Opcode;
      case Floor: case Round: case Sqrt: case Fma: return all_are(dtype) && is_float(dtype);
      case Not: case And: case Or: case Xor: case Min: case Max: return all_are(dtype) && !is_float(dtype);
      case Rem: case Shl: case Shr: return all_are(dtype) && is_integer(dtype);
      case Cast: return fits(op, first);
      case Bitcast:
        if (dtype == DType::Bool || given.dtype == DType::Bool) return false;
        if (size_of(dtype) == size_of(given.dtype)) return fits(op, first);
        return size_of(dtype) * op.type.lanes == size_of(given.dtype) * given.lanes;
      case Select: return is(op, first, DType::Bool) && is(op, op.operands[1], dtype) && is(op, op.operands[2], dtype);
      default: return all_are(dtype) && dtype != DType::Bool;
    }
    // clang-format on
  }

  bool is_sound_access(const AccessOp& access) const {
    const Op& op = access.op;
    const DType dtype = op.type.dtype;
    const Binding& binding = *kernel_.binding(access.buffer());
    if (op.code == Opcode::LoadMatrices) {
      return binding.memory == Memory::Shared && is_scalar_index(access.index()) && op.type == Type{DType::U32, 4};
    }
    if (binding.dtype != dtype || !is_integer(type_of(access.index()).dtype) || !fits(op, access.index())) return false;
    if (!is(op, access.mask(), DType::Bool)) return false;
    if (has_trait(op.code, kStores) && !is(op, StoreOp(op).value(), dtype)) return false;
    // clang-format off
    switch (op.code) {
      using enum Opcode;
      case Prefetch: return op.type.lanes == 1;
      case Atomic: return op.type.lanes == 1 && is_atomic(AtomicOp(op).combine(), dtype);
      case AsyncCopy: return !binding.is_local() && is_sound_copy(AsyncCopyOp(op));
      case FragmentLoad: return op.type.fragment != Fragment::None;
      case FragmentStore: return type_of(StoreOp(op).value()) == op.type && op.type.fragment == Fragment::Accumulators;
      default: return true;
    }
    // clang-format on
  }

  bool is_scalar_index(Id id) const { return is_integer(type_of(id).dtype) && type_of(id).lanes == 1; }

  bool is_sound_copy(const AsyncCopyOp& copy) const {
    return kernel_.binding(copy.to_buffer())->memory == Memory::Shared && copy.bytes() >= 4 &&
           copy.bytes() <= kWidestAccess && is_scalar_index(copy.index()) && is_scalar_index(copy.to_index()) &&
           (!copy.mask() || type_of(copy.mask()).lanes == 1);
  }

  bool is_sound_product(const ProductOp& product) const {
    const Type a = type_of(product.a()), b = type_of(product.b()), sums = type_of(product.sums());
    if (sums != product.op.type) return false;
    if (product.op.code == Opcode::FragmentMultiply) return a.fragment == Fragment::A && b.fragment == Fragment::B;
    const DType operands = MultiplyMatricesOp(product.op).operands();
    const bool has_bytes = operands == DType::U8 || operands == DType::I8;
    return (has_bytes || is_half(operands) || operands == DType::F32) && a == Type{DType::U32, 4} &&
           b == Type{DType::U32, 2} && sums == Type{has_bytes ? DType::I32 : DType::F32, 4};
  }

  bool is_sound_product(const WarpgroupMultiplyOp& product) const {
    const Type descriptor{DType::U64}, a = type_of(product.a());
    const auto is_pair = [&](uint32_t sums) { return kernel_.variables[sums].type == Type{DType::F32, 2}; };
    const bool transposes = product.transposes_a() || product.transposes_b();
    return (is_half(product.operands()) || (product.operands() == DType::F32 && !transposes)) &&
           (a == descriptor || (a == Type{DType::U32, 4} && !product.transposes_a())) &&
           type_of(product.b()) == descriptor && type_of(product.adds()) == Type{DType::Bool} &&
           product.sums().size() % 2 == 0 && product.sums().size() <= 64 &&
           std::ranges::all_of(product.sums(), is_pair);
  }

  bool is_shared(Slot slot) const { return kernel_.binding(slot)->memory == Memory::Shared; }
  bool holds_mbarriers(Slot slot) const { return is_shared(slot) && kernel_.binding(slot)->dtype == DType::U64; }
  bool are_i32(std::span<const Id> ids) const {
    return std::ranges::all_of(ids, [&](Id id) { return type_of(id) == Type{DType::I32}; });
  }

  bool is_sound_box(const BoxCopyOp& copy) const {
    return copy.map() < kernel_.tensor_maps.size() && kernel_.tensor_maps[copy.map()].buffer == copy.buffer() &&
           are_i32(copy.corner()) && is_shared(copy.to_buffer()) && is_scalar_index(copy.to_index()) &&
           holds_mbarriers(copy.mbarriers()) && is_scalar_index(copy.mbarrier());
  }

  static bool is_atomic(Opcode combine, DType dtype) {
    if (combine == Opcode::Add || combine == Opcode::Copy) return dtype != DType::Bool && !is_half(dtype);
    return has_trait(combine, kAssociative) && combine != Opcode::Mul && is_integer(dtype);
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
