#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <bit>
#include <map>

#include "backends/cpu/emit/llvm_ir.h"

namespace rlxc {

// Spells dot products of narrow codes with signed bytes. Without VNNI, a CPU multiplies bytes into 16-bit sums of
// pairs, and widening those costs as much again. So a chain of products stays in 16 bits for as long as it must fit;
// the wide sums of its earlier links go unused, and LLVM drops them.
class ByteDots {
 public:
  ByteDots(llvm::IRBuilder<>& ir, Intrinsics intrinsics) : ir_(ir), intrinsics_(intrinsics) {}

  llvm::Value* add(llvm::Value* codes, llvm::Value* bytes, llvm::Value* sum, int bits) {
    lanes_ = static_cast<int>(sum->getType()->getPrimitiveSizeInBits() / 32);
    if (intrinsics_.has_vnni && is_x86_vector()) {
      using namespace llvm::Intrinsic;
      return call({x86_avx512_vpdpbusd_128, x86_avx512_vpdpbusd_256, x86_avx512_vpdpbusd_512}, {sum, codes, bytes});
    }
    if (intrinsics_.has_sdot && lanes_ == 4 && bits < 8) {
      return ir_.CreateIntrinsic(sum->getType(), llvm::Intrinsic::aarch64_neon_sdot,
                                 {sum, as_bytes(codes), as_bytes(bytes)});
    }
    if (bits == 8) return add_widened(codes, bytes, sum);
    Chain chain{sum, multiply_pairs(as_bytes(codes), as_bytes(bytes)), ((1 << bits) - 1) * 128 * 2};
    if (const auto last = chains_.find(sum); last != chains_.end() && last->second.bound + chain.bound <= INT16_MAX) {
      chain = {last->second.base, ir_.CreateAdd(last->second.pairs, chain.pairs), last->second.bound + chain.bound};
    }
    llvm::Value* result = ir_.CreateAdd(chain.base, ir_.CreateBitCast(widen_pairs(chain.pairs), sum->getType()));
    chains_[result] = chain;
    return result;
  }

  llvm::Value* add_pairs(llvm::Value* a, llvm::Value* b, llvm::Value* sum) {
    lanes_ = static_cast<int>(sum->getType()->getPrimitiveSizeInBits() / 32);
    if (intrinsics_.has_vnni && is_x86_vector()) {
      using namespace llvm::Intrinsic;
      return call({x86_avx512_vpdpwssd_128, x86_avx512_vpdpwssd_256, x86_avx512_vpdpwssd_512}, {sum, a, b});
    }
    llvm::Type* halves = vector_of(16, 2 * lanes_);
    llvm::Value* dots = dot_halves(ir_.CreateBitCast(a, halves), ir_.CreateBitCast(b, halves));
    return ir_.CreateAdd(sum, ir_.CreateBitCast(dots, sum->getType()));
  }

 private:
  struct Chain {
    llvm::Value *base, *pairs;
    int bound;
  };

  llvm::Type* vector_of(int bits, int count) { return llvm::FixedVectorType::get(ir_.getIntNTy(bits), count); }
  llvm::Value* as_bytes(llvm::Value* words) { return ir_.CreateBitCast(words, vector_of(8, 4 * lanes_)); }
  bool is_x86_vector() const { return lanes_ >= 4 && lanes_ <= intrinsics_.x86_lanes; }

  llvm::Value* call(const std::array<llvm::Intrinsic::ID, 3>& by_width, llvm::ArrayRef<llvm::Value*> arguments) {
    return ir_.CreateIntrinsic(by_width.at(std::countr_zero<unsigned>(lanes_ / 4)), {}, arguments);
  }

  llvm::Value* add_neighbours(llvm::Value* x, int results) {
    llvm::SmallVector<int> even, odd;
    for (int i = 0; i < results; ++i) even.push_back(2 * i), odd.push_back(2 * i + 1);
    return ir_.CreateAdd(ir_.CreateShuffleVector(x, even), ir_.CreateShuffleVector(x, odd));
  }

  llvm::Value* multiply_pairs(llvm::Value* a, llvm::Value* b) {
    using namespace llvm::Intrinsic;
    if (is_x86_vector())
      return call({x86_ssse3_pmadd_ub_sw_128, x86_avx2_pmadd_ub_sw, x86_avx512_pmaddubs_w_512}, {a, b});
    llvm::Type* wide = vector_of(16, 4 * lanes_);
    return add_neighbours(ir_.CreateMul(ir_.CreateSExt(a, wide), ir_.CreateSExt(b, wide)), 2 * lanes_);
  }

  llvm::Value* dot_halves(llvm::Value* a, llvm::Value* b) {
    using namespace llvm::Intrinsic;
    if (is_x86_vector()) return call({x86_sse2_pmadd_wd, x86_avx2_pmadd_wd, x86_avx512_pmaddw_d_512}, {a, b});
    llvm::Type* wide = vector_of(32, 2 * lanes_);
    return add_neighbours(ir_.CreateMul(ir_.CreateSExt(a, wide), ir_.CreateSExt(b, wide)), lanes_);
  }

  // Two products of whole bytes may not fit in 16 bits, so the even bytes and the odd ones are multiplied as halves.
  llvm::Value* add_widened(llvm::Value* codes, llvm::Value* bytes, llvm::Value* sum) {
    llvm::Type* halves = vector_of(16, 2 * lanes_);
    llvm::Value *a = ir_.CreateBitCast(codes, halves), *b = ir_.CreateBitCast(bytes, halves);
    llvm::Value* even = ir_.CreateAnd(a, 0xff);
    sum = add_pairs(even, ir_.CreateAShr(ir_.CreateShl(b, 8), 8), sum);
    llvm::Value* odd = ir_.CreateLShr(a, 8);
    return add_pairs(odd, ir_.CreateAShr(b, 8), sum);
  }

  llvm::Value* widen_pairs(llvm::Value* pairs) {
    return dot_halves(pairs, llvm::ConstantInt::get(pairs->getType(), 1));
  }

  llvm::IRBuilder<>& ir_;
  Intrinsics intrinsics_;
  int lanes_ = 1;
  std::map<llvm::Value*, Chain> chains_;
};

}  // namespace rlxc
