#include "backends/cuda/emit/ptx.h"

#include <algorithm>

#include "backends/cuda/emit/assembly.h"
#include "compiler/kernel/definitions.h"
#include "compiler/kernel/shared_layout.h"
#include "runtime/executable/cuda_archs.h"

namespace rlxc {
namespace {

using enum DType;
using ptx::Operand;
using Lanes = std::vector<Operand>;

constexpr size_t kMostParameters = 4096 / 8;

std::string braced(const Lanes& lanes) { return "{" + join(lanes) + "}"; }

class KernelWriter {
 public:
  KernelWriter(const KernelDescriptor& kernel, const Target& target)
      : kernel_(kernel), target_(target), definitions_(kernel) {}

  std::string write() {
    std::vector<std::string> parameters = {"first_x", "first_y", "first_z"};
    std::string locals;
    const SharedLayout shared(kernel_);
    for (const Binding& binding : kernel_.bindings) {
      const std::string name = fmt::format("buffer{}", &binding - kernel_.bindings.data());
      const int64_t bytes = binding.count.value_or(0) * size_of(binding.dtype);
      if (binding.memory == Memory::Shared) {
        const std::string offset = std::to_string(shared.offsets.at(binding.slot));
        bases_[binding.slot] = out_.compute(U32, "add.u32", {out_.compute(U32, "mov.u32", {"tiles"}), offset});
      } else if (binding.is_local()) {
        locals += fmt::format("  .local .align 16 .b8 {}[{}];\n", name, std::max<int64_t>(bytes, 1));
        bases_[binding.slot] = out_.compute(U64, "mov.u64", {name});
      } else {
        bases_[binding.slot] = out_.compute(U64, "cvta.to.global.u64", {parameter(parameters.emplace_back(name))});
      }
    }
    for (uint32_t i = 0; i < kernel_.arguments; ++i) parameters.push_back(fmt::format("scalar{}", i));
    if (parameters.size() > kMostParameters) {
      throw Error("a kernel takes {} parameters, and CUDA has room for {}", parameters.size(), kMostParameters)
          .fix("use another target");
    }
    body(kernel_.body);
    // Without .minnctapersm, the assembler spills registers to fit more blocks on a processor.
    return fmt::format(
        "// threads {0}; shared bytes {1}\n.version {2}\n.target {3}\n.address_size 64\n\n{4}"
        ".visible .entry kernel(\n  .param .u64 {5})\n.reqntid {0}\n.minnctapersm 1\n{{\n{6}{7}  ret;\n}}\n",
        join(kernel_.workgroup), shared.bytes,
        std::ranges::find(kCudaArchs, target_.arch, &CudaArch::name)->ptx_version, target_.arch,
        has_shared() ? fmt::format(".extern .shared .align {} .b8 tiles[];\n\n", SharedLayout::kAlignment) : "",
        join(parameters, ",\n  .param .u64 "), locals, out_.text());
  }

 private:
  bool has_shared() const { return std::ranges::count(kernel_.bindings, Memory::Shared, &Binding::memory) > 0; }
  Operand parameter(const std::string& name) { return out_.compute(U64, "ld.param.u64", {"[" + name + "]"}); }
  DType dtype_of(const Op& op, size_t position) const { return definitions_[op.operands[position]].type.dtype; }

  // A scalar stands for every lane.
  const Operand& operand(const Op& op, size_t position, int lane = 0) const {
    const Lanes& lanes = values_.at(op.operands[position]);
    return lanes[lanes.size() == 1 ? 0 : lane];
  }

  static Lanes each(int count, const std::function<Operand(int)>& lane) {
    Lanes lanes;
    while (std::ssize(lanes) < count) lanes.push_back(lane(static_cast<int>(lanes.size())));
    return lanes;
  }
  Lanes new_registers(Type type) {
    return each(type.lanes, [&](int) { return out_.new_register(type.dtype); });
  }
  Lanes registers(const Op& op, size_t position, int count) {
    return each(count, [&](int lane) { return out_.in_register(dtype_of(op, position), operand(op, position, lane)); });
  }

  void body(const Body& body) {
    for (const Op& op : body.ops) {
      if (op.code == Opcode::Load) {
        values_[op.result] = load(op);
      } else if (op.code == Opcode::LoadMatrices || op.code == Opcode::MultiplyMatrices) {
        values_[op.result] = matrices(op);
      } else if (info(op.code).has_result && op.code != Opcode::For) {
        values_[op.result] = each(op.type.lanes, [&](int lane) { return expression(op, lane); });
      } else {
        statement(body, op);
      }
    }
  }

  Operand expression(const Op& op, int lane) {
    const DType dtype = op.type.dtype;
    const uint32_t first = op.operands.empty() ? 0 : op.operands[0];
    const auto x = [&](size_t position) { return operand(op, position, lane); };
    const auto special = [&](const std::string& name) {
      return out_.convert(out_.compute(U32, "mov.u32", {name}), U32, dtype);
    };
    const auto on_axis = [&](const char* name) { return name + std::string(1, "xyz"[first]); };
    const auto group_id = [&] {
      return out_.arithmetic(Opcode::Add, dtype,
                             {special(on_axis("%ctaid.")), out_.convert(parameter(on_axis("first_")), U64, dtype)});
    };
    const auto shuffle = [&](const char* mode, const Operand& partner) {
      return out_.compute(U32, fmt::format("shfl.sync.{}.b32", mode),
                          {out_.in_register(U32, x(0)), partner, "31", "0xffffffff"});
    };
    // clang-format off
    switch (op.code) {
      using enum Opcode;
      case Literal: return out_.literal(dtype, definitions_.bits(op.result));
      case Argument: return parameter(fmt::format("scalar{}", first));
      case Ramp: return std::to_string(lane);
      case GroupId: return group_id();
      case LocalId: return special(on_axis("%tid."));
      case GlobalId: return out_.arithmetic(Add, dtype, {out_.arithmetic(Mul, dtype, {group_id(), std::to_string(kernel_.workgroup.at(first))}), special(on_axis("%tid."))});
      case Cast: return out_.convert(x(0), dtype_of(op, 0), dtype);
      case Bitcast: return out_.reinterpret(x(0), dtype_of(op, 0), dtype);
      case SwapLanes: return operand(op, 0, lane ^ static_cast<int>(op.operands[1]));
      case Lane: return operand(op, 0, static_cast<int>(op.operands[1]));
      case Vector: return operand(op, lane);
      case Exp2: return out_.compute(F32, "ex2.approx.ftz.f32", {x(0)});
      case PackHalves: return out_.compute(U32, fmt::format("cvt.rn.{}x2.f32", static_cast<DType>(op.operands[1])), {out_.in_register(F32, operand(op, 0, 1)), out_.in_register(F32, x(0))});
      case DotBytes: return out_.compute(I32, "dp4a.s32.s32", {x(0), x(1), x(2)});
      case Copy: return x(0);
      case VariableRead: return snapshot(dtype, variables_.at(first)[lane]);
      case Atomic: return atomic(op);
      case SubgroupLane: return special("%laneid");
      case SubgroupBallot: return out_.convert(out_.compute(U32, "vote.sync.ballot.b32", {x(0), "0xffffffff"}), U32, dtype);
      case SubgroupShuffle: return shuffle("idx", x(1));
      case SubgroupSwap: return shuffle("bfly", std::to_string(op.operands[1]));
      default: break;
    }
    // clang-format on
    if (op.code > Opcode::Select) throw lacks(op);
    return out_.arithmetic(op.code, dtype_of(op, op.operands.size() - 1),
                           each(static_cast<int>(op.operands.size()), x));
  }

  Operand snapshot(DType dtype, const Operand& variable) {
    Operand copy = out_.new_register(dtype);
    out_.move(dtype, copy, variable);
    return copy;
  }

  static Error lacks(const Op& op) {
    return Error("CUDA has no {} of {}", info(op.code).name, op.type).fix("use a 32-bit type, or another target");
  }

  const char* space(const Op& op) const {
    const Memory memory = kernel_.binding(op.operands[0])->memory;
    return memory == Memory::Shared ? "shared" : memory == Memory::Scratch ? "local" : "global";
  }

  // Of the slot at `position` and the index after it.
  std::string address(const Op& op, size_t position = 0) {
    const Binding& binding = *kernel_.binding(op.operands[position]);
    const auto [index, offset] = definitions_.split_offset(op.operands[position + 1]);
    Operand base = bases_.at(binding.slot);
    if (index) {
      const DType given = definitions_[index].type.dtype;
      const Operand x = values_.at(index)[0], size = std::to_string(size_of(binding.dtype));
      base = binding.memory == Memory::Shared
                 ? out_.compute(U32, "mad.lo.s32", {out_.convert(x, given, I32), size, base})
             : size_of(given) == 8 ? out_.compute(U64, "mad.lo.s64", {x, size, base})
                                   : out_.compute(U64, "mad.wide." + ptx::arithmetic_type(given), {x, size, base});
    }
    return offset == 0 ? fmt::format("[{}]", base) : fmt::format("[{}+{}]", base, offset * size_of(binding.dtype));
  }

  // As in "@%p1 ld.global.v4.f32".
  std::string access(const Op& op, const char* verb) const {
    const bool is_masked = op.operands.size() == info(op.code).max_operands();
    const bool never_changes =
        space(op) == std::string_view("global") && kernel_.binding(op.operands[0])->access == Access::Read;
    if (op.type.lanes > 4) throw lacks(op);
    return fmt::format("{}{}.{}{}{}.{}", is_masked ? "@" + operand(op, op.operands.size() - 1) + " " : "", verb,
                       space(op), never_changes ? ".nc" : "",
                       op.type.lanes > 1 ? fmt::format(".v{}", op.type.lanes) : "", ptx::memory_type(op.type.dtype));
  }

  static DType stored(DType dtype) { return dtype == Bool ? U8 : dtype; }
  static std::string listed(const Lanes& lanes) { return lanes.size() == 1 ? lanes[0] : braced(lanes); }

  Lanes load(const Op& op) {
    const DType dtype = stored(op.type.dtype);
    const Lanes lanes = new_registers({dtype, op.type.lanes});
    for (const Operand& lane : lanes) {
      if (op.operands.size() > 2) out_.move(dtype, lane, "0");
    }
    out_.line("{} {}, {}", access(op, "ld"), listed(lanes), address(op));
    return each(op.type.lanes, [&](int lane) { return out_.convert(lanes[lane], dtype, op.type.dtype); });
  }

  void store(const Op& op) {
    const Lanes given = registers(op, 2, op.type.lanes);
    const Lanes lanes =
        each(op.type.lanes, [&](int lane) { return out_.convert(given[lane], op.type.dtype, stored(op.type.dtype)); });
    out_.line("{} {}, {}", access(op, "st"), address(op), listed(lanes));
  }

  Operand atomic(const Op& op) {
    const auto combine = static_cast<Opcode>(op.operands[3]);
    const DType dtype = op.type.dtype;
    if (size_of(dtype) < 4 || space(op) == std::string_view("local")) throw lacks(op);
    const std::string type =
        combine == Opcode::Min || combine == Opcode::Max || (combine == Opcode::Add && is_float(dtype))
            ? ptx::arithmetic_type(dtype)
            : fmt::format("{}{}", combine == Opcode::Add ? 'u' : 'b', 8 * size_of(dtype));
    return out_.compute(
        dtype, fmt::format("atom.{}.{}.{}", space(op), combine == Opcode::Copy ? "exch" : info(combine).name, type),
        {address(op), registers(op, 2, 1)[0]});
  }

  Lanes matrices(const Op& op) {
    Lanes result = new_registers(op.type);
    if (op.code == Opcode::LoadMatrices) {
      out_.line("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {}, {}", op.operands[2] ? ".trans" : "", braced(result),
                address(op));
      return result;
    }
    const auto dtype = static_cast<DType>(op.operands[3]);
    const Lanes left = registers(op, 0, 4), right = registers(op, 1, 2), sums = registers(op, 2, 4);
    out_.line("mma.sync.aligned.m16n8k{0}.row.col.f32.{1}.{1}.f32 {2}, {3}, {4}, {5}", dtype == F32 ? 8 : 16,
              dtype == F32 ? "tf32" : to_string(dtype), braced(result), braced(left), braced(right), braced(sums));
    return result;
  }

  void copy_async(const Op& op) {
    const int bytes = op.type.lanes * size_of(op.type.dtype);
    const Operand wanted = out_.arithmetic(Opcode::Select, U32, {operand(op, 4), std::to_string(bytes), "0"});
    const std::string to = address(op, 2), from = address(op, 0);
    out_.line("cp.async.{}.shared.global {}, {}, {}, {}", bytes == 16 ? "cg" : "ca", to, from, bytes, wanted);
  }

  void branch(const Body& parent, const Op& op) {
    const std::string otherwise = out_.new_label(), after = out_.new_label();
    out_.line("@!{} bra {}", operand(op, 0), otherwise);
    body(parent.children[op.operands[1]]);
    if (op.code == Opcode::IfElse) out_.line("bra {}", after);
    out_.place(otherwise);
    if (op.code == Opcode::If) return;
    body(parent.children[op.operands[2]]);
    out_.place(after);
  }

  void loop(const Body& parent, const Op& op) {
    const std::string top = out_.new_label(), after = out_.new_label();
    const Operand index = snapshot(op.type.dtype, operand(op, 0));
    const auto goes_on = [&] { return out_.arithmetic(Opcode::Less, op.type.dtype, {index, operand(op, 1)}); };
    values_[op.result] = {index};
    out_.line("@!{} bra {}", goes_on(), after);
    out_.place(top);
    body(parent.children[op.operands[2]]);
    out_.line("add.{0} {1}, {1}, 1", ptx::arithmetic_type(op.type.dtype), index);
    out_.line("@{} bra {}", goes_on(), top);
    out_.place(after);
  }

  void statement(const Body& parent, const Op& op) {
    switch (op.code) {
      case Opcode::VariableInit:
        variables_[op.operands[0]] = new_registers(op.type);
        [[fallthrough]];
      case Opcode::VariableWrite:
        for (int lane = 0; const Operand& variable : variables_.at(op.operands[0]))
          out_.move(op.type.dtype, variable, operand(op, 1, lane++));
        return;
      case Opcode::Store:
        return store(op);
      case Opcode::Prefetch:
        return;
      case Opcode::If:
      case Opcode::IfElse:
        return branch(parent, op);
      case Opcode::For:
        return loop(parent, op);
      case Opcode::Return:
        return out_.line("ret");
      case Opcode::Barrier:
        if (static_cast<Ordering>(op.operands[0]) == Ordering::Device) out_.line("membar.gl");
        return out_.line("{}", static_cast<Ordering>(op.operands[0]) == Ordering::Subgroup ? "bar.warp.sync 0xffffffff"
                                                                                           : "bar.sync 0");
      case Opcode::AsyncCopy:
        return copy_async(op);
      case Opcode::AsyncCommit:
        return out_.line("cp.async.commit_group");
      case Opcode::AsyncWait:
        return out_.line("cp.async.wait_group {}", op.operands[0]);
      default:
        throw lacks(op);
    }
  }

  const KernelDescriptor& kernel_;
  const Target& target_;
  Definitions definitions_;
  ptx::Assembly out_;
  std::unordered_map<Id, Lanes> values_;
  std::map<uint32_t, Lanes> variables_;
  std::map<uint32_t, Operand> bases_;  // By slot.
};

}  // namespace

std::string emit_ptx(const KernelDescriptor& descriptor, const Target& target) {
  return KernelWriter(descriptor, target).write();
}

}  // namespace rlxc
