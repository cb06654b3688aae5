#pragma once

// The kernel IR's operations. What a pass may know of one is in its row of the table in opcodes.cpp: the order of the
// enum means nothing.

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "compiler/kernel/target.h"

namespace rlxc {

// clang-format off
enum class Opcode : uint8_t {
  Literal, Argument, Ramp, GroupId, LocalId, GlobalId, GroupCount, Length,
  Neg, Abs, Not, Floor, Round, Sqrt, Cast, Bitcast,
  Add, Mul, Min, Max, And, Or, Xor, Equal, Sub, Div, Rem, Shl, Shr, Less, LessEqual,
  Fma, Select, SwapLanes, Lane, Vector, Exp2, PackHalves, UnpackHalves, FmaHalves, PickBytes, RoundToTf32, DotBytes, DotPairs,
  Fmax, LookUp, Shuffle,
  Copy, Undefined, VariableInit, VariableRead, VariableWrite, Load, Store, Atomic, Prefetch,
  SubgroupLane, SubgroupSize, SubgroupBallot, SubgroupShuffle, SubgroupSwap, SubgroupSum,
  FragmentLoad, FragmentStore, FragmentMultiply, FragmentScale, LoadMatrices, MultiplyMatrices,
  DescribeMatrix, WarpgroupMultiply, WarpgroupFence, WarpgroupCommit, WarpgroupWait, ProxyFence,
  MbarrierInit, MbarrierArrive, MbarrierWait, BoxCopy, SetRegisters,
  If, IfElse, For, Block, Return, Barrier, AsyncCopy, AsyncCommit, AsyncWait, LaunchDependents, AwaitPrevious,
  Call, AllReduce, AllGather, ReduceScatter, Broadcast,
};
// clang-format on

enum class Effect : uint8_t {
  Pure,      // It may be moved, shared or dropped.
  Observes,  // Its result depends on where it stands; it may be dropped.
  Acts,
};

using Traits = uint32_t;
constexpr Traits kHasResult = 1 << 0;
constexpr Traits kArithmetic = 1 << 1;  // It works lane by lane, and every target has it.
constexpr Traits kConversion = 1 << 2;
constexpr Traits kComparison = 1 << 3;
constexpr Traits kCommutative = 1 << 4;
constexpr Traits kAssociative = 1 << 5;    // For integers.
constexpr Traits kIdempotent = 1 << 6;     // x op x is x.
constexpr Traits kLoads = 1 << 7;          // From its first operand, a buffer.
constexpr Traits kStores = 1 << 8;         // To its first operand.
constexpr Traits kElementAccess = 1 << 9;  // It touches one element of that buffer for each lane.
constexpr Traits kOrdersMemory = 1 << 10;  // No access crosses it, and any writable buffer may have changed after it.
constexpr Traits kNests = 1 << 11;         // It has child bodies.
constexpr Traits kUsesSubgroup = 1 << 12;
constexpr Traits kConvergent = 1 << 13;  // All of a subgroup, or of a workgroup, must reach it.
constexpr Traits kTakesFragments = 1 << 14;
constexpr Traits kCollective = 1 << 15;   // Among ranks.
constexpr Traits kProgramOnly = 1 << 16;  // Lowering leaves none.

struct OpcodeInfo {
  Opcode code;
  std::string_view name;
  // A letter for each operand: Value id, Pool index, Child index, Slot, Axis, vaRiable, Label (an index into the
  // kernel's names), Opcode, plain Number. Operands after '|' may be left out, and a final '*' repeats the last.
  std::string_view signature;
  Effect effect;
  Traits traits;
  bool Target::* capability;  // If not null, lowering refuses it on a target without this.

  char operand_kind(size_t position) const {
    position += position >= min_operands();
    return signature[repeats() ? std::min(position, signature.size() - 2) : position];
  }
  bool repeats() const { return signature.ends_with('*'); }
  size_t min_operands() const { return std::min(signature.find('|'), signature.size()); }
  size_t max_operands() const { return repeats() ? SIZE_MAX : signature.size() - (min_operands() < signature.size()); }
};

std::span<const OpcodeInfo> all_opcodes();
const OpcodeInfo& info(Opcode code);
inline bool has_trait(Opcode code, Traits any_of) { return (info(code).traits & any_of) != 0; }

}  // namespace rlxc
