#include "backends/cpu/emit/llvm_ir.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include "backends/cpu/emit/byte_dots.h"
#include "compiler/kernel/views.h"
#include "runtime/base/error.h"

namespace rlxc {
namespace {

using llvm::Intrinsic::ID;
namespace intrinsic = llvm::Intrinsic;

class FunctionBuilder {
 public:
  FunctionBuilder(const KernelDescriptor& descriptor, llvm::Module& module, Intrinsics intrinsics)
      : ir_(module.getContext()), dots_(ir_, intrinsics), is_x86_(intrinsics.x86_lanes > 0) {
    llvm::Type *pointer = ir_.getPtrTy(), *index = ir_.getInt64Ty();
    auto* signature = llvm::FunctionType::get(ir_.getVoidTy(), {pointer, pointer, index, index, index}, false);
    function = llvm::Function::Create(signature, llvm::Function::ExternalLinkage, "kernel", module);
    ir_.SetInsertPoint(block());
    for (unsigned position = 0; const Binding& binding : descriptor.bindings) {
      if (binding.is_local()) {
        llvm::AllocaInst* memory = ir_.CreateAlloca(stored({binding.dtype}), ir_.getInt64(binding.count.value_or(0)));
        memory->setAlignment(llvm::Align(64));
        buffers_[binding.slot] = memory;
      } else {
        buffers_[binding.slot] =
            ir_.CreateLoad(pointer, ir_.CreateConstGEP1_64(pointer, function->getArg(0), position++));
      }
    }
    for (const Variable& variable : descriptor.variables) variables_.push_back(ir_.CreateAlloca(type(variable.type)));
    emit(descriptor.body);
    ir_.CreateRetVoid();
    llvm::DominatorTree dominators(*function);
    llvm::PromoteMemToReg(variables_, dominators);
  }

  llvm::Function* function;

 private:
  struct Defined {
    llvm::Value* value;
    Type type;
    const Op* op;
    llvm::BasicBlock* block;
  };

  static llvm::Type* widen(llvm::Type* element, int lanes) {
    return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
  }

  // 16-bit floats travel as integers, which keeps LLVM from calling a library to move them.
  llvm::Type* type(Type t) {
    if (t.dtype == DType::F32 || t.dtype == DType::F64) {
      return widen(t.dtype == DType::F32 ? ir_.getFloatTy() : ir_.getDoubleTy(), t.lanes);
    }
    return widen(ir_.getIntNTy(t.dtype == DType::Bool ? 1 : 8 * size_of(t.dtype)), t.lanes);
  }
  llvm::Type* stored(Type t) { return type({t.dtype == DType::Bool ? DType::U8 : t.dtype, t.lanes}); }

  llvm::BasicBlock* block() { return llvm::BasicBlock::Create(ir_.getContext(), "", function); }
  const Defined& defined(const Op& op, size_t position) const { return values_.at(op.operands[position]); }
  llvm::Value* splat(llvm::Value* value, int lanes) {
    return value->getType()->isVectorTy() ? value : ir_.CreateVectorSplat(lanes, value);
  }

  // With as many lanes as the op.
  llvm::Value* spread(const Op& op, Id id) {
    llvm::Value* value = values_.at(id).value;
    return op.type.lanes == 1 ? value : splat(value, op.type.lanes);
  }
  llvm::Value* operand(const Op& op, size_t position) { return spread(op, op.operands[position]); }

  void emit(const Body& body) {
    for (const Op& op : body.ops) {
      llvm::Value* result = has_trait(op.code, kArithmetic) ? arithmetic(op) : statement(body, op);
      if (result) values_[op.result] = {result, op.type, &op, ir_.GetInsertBlock()};
    }
  }

  llvm::Value* statement(const Body& body, const Op& op) {
    switch (op.code) {
      case Opcode::Literal: {
        llvm::Type* bits = widen(ir_.getIntNTy(type(op.type)->getScalarSizeInBits()), op.type.lanes);
        return ir_.CreateBitCast(llvm::ConstantInt::get(bits, body.literals[op.operands[0]]), type(op.type));
      }
      case Opcode::Argument:
        return ir_.CreateLoad(type(op.type),
                              ir_.CreateConstGEP1_64(type(op.type), function->getArg(1), op.operands[0]));
      case Opcode::Ramp:
        return op.type.lanes == 1 ? llvm::ConstantInt::get(type(op.type), 0) : ir_.CreateStepVector(type(op.type));
      case Opcode::GroupId:
        return ir_.CreateTrunc(function->getArg(2 + op.operands[0]), type(op.type));
      case Opcode::SwapLanes: {
        llvm::SmallVector<int> sources;
        for (int lane = 0; lane < op.type.lanes; ++lane) sources.push_back(lane ^ static_cast<int>(op.operands[1]));
        return op.type.lanes == 1 ? operand(op, 0) : ir_.CreateShuffleVector(operand(op, 0), sources);
      }
      case Opcode::Shuffle:
        return shuffle(op);
      case Opcode::Lane:
        return ir_.CreateExtractElement(splat(operand(op, 0), 1), op.operands[1]);
      case Opcode::Vector: {
        llvm::Value* vector = llvm::PoisonValue::get(type(op.type));
        for (int i = 0; i < op.type.lanes; ++i) vector = ir_.CreateInsertElement(vector, defined(op, i).value, i);
        return vector;
      }
      case Opcode::DotBytes:
        return dots_.add(operand(op, 0), operand(op, 1), operand(op, 2), DotBytesOp(op).unsigned_bits());
      case Opcode::DotPairs:
        return op.type.dtype == DType::F32 ? dot_bf16(op)
                                           : dots_.add_pairs(operand(op, 0), operand(op, 1), operand(op, 2));
      case Opcode::LookUp:
        return look_up(op);
      case Opcode::Copy:
        return operand(op, 0);
      case Opcode::VariableRead:
        return ir_.CreateLoad(type(op.type), variables_[op.operands[0]]);
      case Opcode::VariableInit:
      case Opcode::VariableWrite:
        return ir_.CreateStore(operand(op, 1), variables_[op.operands[0]]);
      case Opcode::Load:
        return load(op);
      case Opcode::Store:
        return store(op);
      case Opcode::Atomic:
        return atomic(op);
      case Opcode::Prefetch:  // For reading, into the first or the second level of the data cache.
        return ir_.CreateIntrinsic(
            intrinsic::prefetch, {ir_.getPtrTy()},
            {address(op), ir_.getInt32(0), ir_.getInt32(op.operands[2] ? 3 : 2), ir_.getInt32(1)});
      case Opcode::If:
      case Opcode::IfElse:
        branch(body, op);
        return nullptr;
      case Opcode::For:
        loop(body, op);
        return nullptr;
      case Opcode::Block:
        emit(body.children[op.operands[0]]);
        return nullptr;
      case Opcode::Return:
        ir_.CreateRetVoid();
        ir_.SetInsertPoint(block());
        return nullptr;
      default:
        throw Error("the CPU has no {}", info(op.code).name).fix("run this kernel on a GPU");
    }
  }

  llvm::Value* arithmetic(const Op& op) {
    const DType dtype = defined(op, op.operands.size() - 1).type.dtype;
    const bool real = is_float(dtype), sign = is_signed(dtype);
    llvm::Value* a = operand(op, 0);
    llvm::Value* b = op.operands.size() > 1 ? operand(op, 1) : nullptr;
    const auto call = [&](ID id, llvm::ArrayRef<llvm::Value*> arguments) {
      return ir_.CreateIntrinsic(id, {a->getType()}, arguments);
    };

    // clang-format off
    switch (op.code) {
      using enum Opcode;
      case Neg: return real ? ir_.CreateFNeg(a) : ir_.CreateNeg(a);
      case Abs: return real ? call(intrinsic::fabs, {a}) : sign ? call(intrinsic::abs, {a, ir_.getFalse()}) : a;
      case Not: return ir_.CreateNot(a);
      case Floor: return call(intrinsic::floor, {a});
      case Round: return call(intrinsic::roundeven, {a});
      case Sqrt: return call(intrinsic::sqrt, {a});
      case Cast: return convert(a, dtype, op.type);
      case Bitcast: return ir_.CreateBitCast(size_of(dtype) == size_of(op.type.dtype) ? a : defined(op, 0).value, type(op.type));
      case Add: return real ? ir_.CreateFAdd(a, b) : ir_.CreateAdd(a, b);
      case Sub: return real ? ir_.CreateFSub(a, b) : ir_.CreateSub(a, b);
      case Mul: return real ? ir_.CreateFMul(a, b) : ir_.CreateMul(a, b);
      case Div: return real ? ir_.CreateFDiv(a, b) : sign ? ir_.CreateSDiv(a, b) : ir_.CreateUDiv(a, b);
      case Rem: return ir_.CreateURem(a, b);
      case Min: return call(sign ? intrinsic::smin : intrinsic::umin, {a, b});
      case Max: return call(sign ? intrinsic::smax : intrinsic::umax, {a, b});
      case And: return ir_.CreateAnd(a, b);
      case Or: return ir_.CreateOr(a, b);
      case Xor: return ir_.CreateXor(a, b);
      case Shl: return ir_.CreateShl(a, b);
      case Shr: return sign ? ir_.CreateAShr(a, b) : ir_.CreateLShr(a, b);
      case Equal: return real ? ir_.CreateFCmpOEQ(a, b) : ir_.CreateICmpEQ(a, b);
      case Less: return real ? ir_.CreateFCmpOLT(a, b) : sign ? ir_.CreateICmpSLT(a, b) : ir_.CreateICmpULT(a, b);
      case LessEqual: return real ? ir_.CreateFCmpOLE(a, b) : sign ? ir_.CreateICmpSLE(a, b) : ir_.CreateICmpULE(a, b);
      case Fma: return call(intrinsic::fma, {a, b, operand(op, 2)});
      default: return ir_.CreateSelect(defined(op, 0).value, b, operand(op, 2));
    }
    // clang-format on
  }

  llvm::Value* convert(llvm::Value* x, DType from, Type to) {
    llvm::Type *result = type(to), *half = widen(ir_.getHalfTy(), to.lanes);
    if (from == DType::F16) return ir_.CreateFPExt(ir_.CreateBitCast(x, half), result);
    if (to.dtype == DType::BF16) half = widen(ir_.getBFloatTy(), to.lanes);
    if (is_half(to.dtype)) return ir_.CreateBitCast(ir_.CreateFPTrunc(x, half), result);
    if (to.dtype == DType::Bool) {
      return is_float(from) ? ir_.CreateFCmpUNE(x, llvm::Constant::getNullValue(x->getType())) : ir_.CreateIsNotNull(x);
    }
    if (is_float(from) && is_float(to.dtype)) return ir_.CreateFPCast(x, result);
    if (is_float(from)) return is_signed(to.dtype) ? ir_.CreateFPToSI(x, result) : ir_.CreateFPToUI(x, result);
    if (is_float(to.dtype)) return is_signed(from) ? ir_.CreateSIToFP(x, result) : ir_.CreateUIToFP(x, result);
    return ir_.CreateIntCast(x, result, is_signed(from));
  }

  llvm::Value* dot_bf16(const Op& op) {
    const auto pairs = [&](size_t position) {
      return ir_.CreateBitCast(operand(op, position), widen(ir_.getBFloatTy(), 2 * op.type.lanes));
    };
    const ID dot = is_x86_ ? ID{intrinsic::x86_avx512bf16_dpbf16ps_512} : ID{intrinsic::aarch64_neon_bfdot};
    return ir_.CreateIntrinsic(type(op.type), dot, {operand(op, 2), pairs(1), pairs(0)});
  }

  // The builder has folded picks that follow from constants.
  llvm::Value* shuffle(const Op& op) {
    const int lanes = op.type.lanes;
    llvm::Value* picks = ir_.CreateAnd(operand(op, 2), 2 * lanes - 1);
    if (llvm::isa<llvm::Constant>(picks)) return ir_.CreateShuffleVector(operand(op, 0), operand(op, 1), picks);
    llvm::Value *both = llvm::concatenateVectors(ir_, {operand(op, 0), operand(op, 1)}), *result = operand(op, 0);
    for (int i = 0; i < lanes; ++i) {
      result = ir_.CreateInsertElement(result, ir_.CreateExtractElement(both, ir_.CreateExtractElement(picks, i)), i);
    }
    return result;
  }

  // x86 shuffles within each 16 bytes of a vector, so each of those gets a copy of the table.
  llvm::Value* look_up(const Op& op) {
    const LookUpOp table(op);
    llvm::SmallVector<uint8_t, 64> copies;
    for (int i = 0; i < 4 * op.type.lanes; ++i) copies.push_back(table.entry(i % 16));
    llvm::Value* entries = llvm::ConstantDataVector::get(ir_.getContext(), copies);
    llvm::Value* nibbles = ir_.CreateAnd(ir_.CreateLShr(operand(op, 0), table.first_bit()), 0x0f0f0f0f);
    const std::array<ID, 3> by_width = {intrinsic::x86_ssse3_pshuf_b_128, intrinsic::x86_avx2_pshuf_b,
                                        intrinsic::x86_avx512_pshuf_b_512};
    const ID shuffle = is_x86_ ? by_width.at(op.type.lanes / 8) : ID{intrinsic::aarch64_neon_tbl1};
    return ir_.CreateBitCast(
        ir_.CreateIntrinsic(entries->getType(), shuffle, {entries, ir_.CreateBitCast(nibbles, entries->getType())}),
        type(op.type));
  }

  llvm::Value* address(const Op& op) {
    const AccessOp access(op);
    return address(access.buffer(), stored({op.type.dtype}), access.index());
  }

  // A sum moves the pointer a term at a time, each where that partial sum is defined. So an inner loop finds its
  // bases ready and only adds its own index, without LLVM's costly strength reduction.
  llvm::Value* address(uint32_t slot, llvm::Type* element, Id index) {
    llvm::Value*& pointer = pointers_[{slot, index}];
    if (pointer) return pointer;
    const Defined& whole = values_.at(index);
    const bool is_sum = whole.op->code == Opcode::Add && whole.type.dtype == DType::I64;
    llvm::Value* base = is_sum ? address(slot, element, whole.op->operands[0]) : buffers_.at(slot);
    const Defined& term = is_sum ? defined(*whole.op, 1) : whole;
    const llvm::IRBuilderBase::InsertPointGuard here(ir_);
    if (whole.block != ir_.GetInsertBlock()) ir_.SetInsertPoint(whole.block->getTerminator());
    return pointer = ir_.CreateGEP(element, base, convert(term.value, term.type.dtype, {DType::I64, term.type.lanes}));
  }

  llvm::Value* mask(const Op& op) {
    const Id live = AccessOp(op).mask();
    return live ? splat(spread(op, live), op.type.lanes) : nullptr;
  }

  // Mapped weights may lie at any address, so no access claims an alignment.
  llvm::Value* load(const Op& op) {
    llvm::Value *from = address(op), *live = mask(op), *value = nullptr;
    auto* vector = llvm::FixedVectorType::get(stored({op.type.dtype}), op.type.lanes);
    llvm::Value* zeros = llvm::Constant::getNullValue(vector);
    if (from->getType()->isVectorTy()) {
      value = ir_.CreateMaskedGather(vector, from, llvm::Align(1), live, zeros);
    } else if (live) {
      value = ir_.CreateBitCast(ir_.CreateMaskedLoad(vector, from, llvm::Align(1), live, zeros), stored(op.type));
    } else if (vector->getPrimitiveSizeInBits() == 32 && op.type.lanes > 1) {  // A word, which may then be broadcast.
      value = ir_.CreateBitCast(ir_.CreateAlignedLoad(ir_.getInt32Ty(), from, llvm::Align(1)), vector);
    } else {
      // Unless they are volatile, LLVM draws neighbouring vector loads together, and spills the sums between them.
      value = ir_.CreateAlignedLoad(stored(op.type), from, llvm::Align(1), is_x86_ && op.type.lanes > 1);
    }
    return op.type.dtype == DType::Bool ? ir_.CreateIsNotNull(value) : value;
  }

  llvm::Value* store(const Op& op) {
    llvm::Value *to = address(op), *live = mask(op),
                *value = ir_.CreateZExtOrBitCast(spread(op, StoreOp(op).value()), stored(op.type));
    if (to->getType()->isVectorTy()) return ir_.CreateMaskedScatter(value, to, llvm::Align(1), live);
    if (live) return ir_.CreateMaskedStore(splat(value, 1), to, llvm::Align(1), live);
    return ir_.CreateAlignedStore(value, to, llvm::Align(1));
  }

  llvm::Value* atomic(const Op& op) {
    using Rmw = llvm::AtomicRMWInst;
    const bool sign = is_signed(op.type.dtype);
    const std::map<Opcode, Rmw::BinOp> operations = {{Opcode::Add, is_float(op.type.dtype) ? Rmw::FAdd : Rmw::Add},
                                                     {Opcode::Min, sign ? Rmw::Min : Rmw::UMin},
                                                     {Opcode::Max, sign ? Rmw::Max : Rmw::UMax},
                                                     {Opcode::And, Rmw::And},
                                                     {Opcode::Or, Rmw::Or},
                                                     {Opcode::Xor, Rmw::Xor},
                                                     {Opcode::Copy, Rmw::Xchg}};
    const AtomicOp update(op);
    return ir_.CreateAtomicRMW(operations.at(update.combine()), address(op), spread(op, update.value()), {},
                               llvm::AtomicOrdering::Monotonic);
  }

  void branch(const Body& body, const Op& op) {
    const std::array arms = {block(), block()};
    llvm::BasicBlock* after = block();
    ir_.CreateCondBr(operand(op, 0), arms[0], arms[1]);
    for (size_t arm = 0; arm < 2; ++arm) {
      ir_.SetInsertPoint(arms.at(arm));
      if (arm + 1 < op.operands.size()) emit(body.children[op.operands[arm + 1]]);
      ir_.CreateBr(after);
    }
    ir_.SetInsertPoint(after);
  }

  // With the test at the bottom, which is the form that LLVM's code generator expects its optimiser to have made.
  void loop(const Body& body, const Op& op) {
    llvm::Value *first = operand(op, 0), *end = operand(op, 1);
    const bool sign = is_signed(op.type.dtype);
    llvm::BasicBlock *before = block(), *top = block(), *after = block();
    ir_.CreateCondBr(sign ? ir_.CreateICmpSLT(first, end) : ir_.CreateICmpULT(first, end), before, after);
    ir_.SetInsertPoint(before);
    ir_.CreateBr(top);
    ir_.SetInsertPoint(top);
    llvm::PHINode* index = ir_.CreatePHI(first->getType(), 2);
    values_[op.result] = {index, op.type, &op, top};
    emit(body.children[op.operands[2]]);
    llvm::Value* next = ir_.CreateAdd(index, llvm::ConstantInt::get(first->getType(), 1), "", !sign, sign);
    index->addIncoming(first, before);
    index->addIncoming(next, ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpNE(next, end), top, after);
    ir_.SetInsertPoint(after);
  }

  llvm::IRBuilder<> ir_;
  ByteDots dots_;
  bool is_x86_;
  std::unordered_map<Id, Defined> values_;
  std::map<uint32_t, llvm::Value*> buffers_;
  std::map<std::pair<uint32_t, Id>, llvm::Value*> pointers_;
  std::vector<llvm::AllocaInst*> variables_;
};

}  // namespace

llvm::Function* build_function(const KernelDescriptor& descriptor, llvm::Module& module, Intrinsics intrinsics) {
  return FunctionBuilder(descriptor, module, intrinsics).function;
}

}  // namespace rlxc
