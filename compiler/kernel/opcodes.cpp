#include "compiler/kernel/opcodes.h"

#include <array>

namespace rlxc {
namespace {

using Capability = bool Target::*;

constexpr OpcodeInfo pure(Opcode code, std::string_view name, std::string_view signature, Traits traits = 0,
                          Capability capability = nullptr) {
  return {code, name, signature, Effect::Pure, traits | kHasResult, capability};
}
constexpr OpcodeInfo observer(Opcode code, std::string_view name, std::string_view signature, Traits traits = 0,
                              Capability capability = nullptr) {
  return {code, name, signature, Effect::Observes, traits | kHasResult, capability};
}
constexpr OpcodeInfo action(Opcode code, std::string_view name, std::string_view signature, Traits traits = 0,
                            Capability capability = nullptr) {
  return {code, name, signature, Effect::Acts, traits, capability};
}

constexpr Traits kCombines = kArithmetic | kCommutative | kAssociative;
constexpr Traits kWholeSubgroup = kUsesSubgroup | kConvergent;
constexpr Traits kOnFragments = kWholeSubgroup | kTakesFragments;
constexpr Traits kAmongWarps = kWholeSubgroup | kOrdersMemory;
constexpr Traits kAmongRanks = kCollective | kOrdersMemory | kProgramOnly;

// builder.h says what the less usual ones compute, and views.h names the operands of those on memory and matrices.
constexpr auto opcode_rows() {
  using enum Opcode;
  return std::to_array<OpcodeInfo>({
      pure(Literal, "literal", "P", kTakesFragments),
      pure(Argument, "argument", "N"),
      pure(Ramp, "ramp", ""),
      pure(GroupId, "group_id", "A"),
      pure(LocalId, "local_id", "A"),
      pure(GlobalId, "global_id", "A"),
      pure(GroupCount, "group_count", "", 0, &Target::has_box_copies),
      pure(Length, "length", "S", kProgramOnly),

      pure(Neg, "neg", "V", kArithmetic),
      pure(Abs, "abs", "V", kArithmetic),
      pure(Not, "not", "V", kArithmetic),
      pure(Floor, "floor", "V", kArithmetic),
      pure(Round, "round", "V", kArithmetic),  // Ties go to even.
      pure(Sqrt, "sqrt", "V", kArithmetic),
      pure(Cast, "cast", "V", kArithmetic | kConversion),  // Floats saturate on their way to an integer; NaN gives 0.
      pure(Bitcast, "bitcast", "V", kArithmetic | kConversion),

      pure(Add, "add", "VV", kCombines),
      pure(Mul, "mul", "VV", kCombines),
      pure(Min, "min", "VV", kCombines | kIdempotent),  // Floats use select, which says what becomes of NaN.
      pure(Max, "max", "VV", kCombines | kIdempotent),
      pure(And, "and", "VV", kCombines | kIdempotent),
      pure(Or, "or", "VV", kCombines | kIdempotent),
      pure(Xor, "xor", "VV", kCombines),
      pure(Sub, "sub", "VV", kArithmetic),
      pure(Div, "div", "VV", kArithmetic),
      pure(Rem, "rem", "VV", kArithmetic),
      pure(Shl, "shl", "VV", kArithmetic),
      pure(Shr, "shr", "VV", kArithmetic),
      pure(Equal, "equal", "VV", kArithmetic | kComparison | kCommutative),
      pure(Less, "less", "VV", kArithmetic | kComparison),
      pure(LessEqual, "less_equal", "VV", kArithmetic | kComparison),
      pure(Fma, "fma", "VVV", kArithmetic),
      pure(Select, "select", "VVV", kArithmetic),

      pure(SwapLanes, "swap_lanes", "VN"),
      pure(Shuffle, "shuffle", "VVV"),
      pure(Lane, "lane", "VN"),
      pure(Vector, "vector", "VV|VV"),
      pure(Exp2, "exp2", "V"),   // A GPU's own, quick and a few digits short.
      pure(Fmax, "fmax", "VV"),  // A GPU's own too. Beside a NaN, it gives either.
      pure(PackHalves, "pack_halves", "VN", 0, &Target::has_matrix_casts),
      pure(UnpackHalves, "unpack_halves", "VN", 0, &Target::has_f16_casts),
      pure(FmaHalves, "fma_halves", "VVV", 0, &Target::has_lane_map),
      pure(PickBytes, "pick_bytes", "VVN", 0, &Target::has_lane_map),
      pure(RoundToTf32, "round_to_tf32", "V", 0, &Target::has_matrix_casts),
      pure(DotBytes, "dot_bytes", "VVVN"),
      pure(DotPairs, "dot_pairs", "VVV"),
      pure(LookUp, "look_up", "VNNNNN", 0, &Target::has_byte_shuffle),

      observer(Copy, "copy", "V"),  // A `let`: it keeps the value that a variable had, so no rewrite sees through it.
      observer(Undefined, "undefined", "", 0, &Target::has_warpgroups),
      action(VariableInit, "variable_init", "RV", kTakesFragments),
      observer(VariableRead, "variable_read", "R", kTakesFragments),
      action(VariableWrite, "variable_write", "RV", kTakesFragments),
      observer(Load, "load", "SV|V", kLoads | kElementAccess),
      action(Store, "store", "SVV|V", kStores | kElementAccess),
      action(Atomic, "atomic", "SVVO", kHasResult | kLoads | kStores | kElementAccess | kOrdersMemory),
      action(Prefetch, "prefetch", "SVN"),  // Any index is harmless.

      observer(SubgroupLane, "subgroup_lane", "", kUsesSubgroup),
      pure(SubgroupSize, "subgroup_size", "", kUsesSubgroup),
      observer(SubgroupBallot, "subgroup_ballot", "V", kWholeSubgroup),
      observer(SubgroupShuffle, "subgroup_shuffle", "VV", kWholeSubgroup),
      observer(SubgroupSwap, "subgroup_swap", "VN", kWholeSubgroup),
      observer(SubgroupSum, "subgroup_sum", "V", kWholeSubgroup),

      observer(FragmentLoad, "fragment_load", "SVNN", kOnFragments | kLoads, &Target::has_fragments),
      action(FragmentStore, "fragment_store", "SVVNN", kOnFragments | kStores, &Target::has_fragments),
      observer(FragmentMultiply, "fragment_multiply", "VVV", kOnFragments, &Target::has_fragments),
      observer(FragmentScale, "fragment_scale", "VV", kOnFragments, &Target::has_fragments),
      observer(LoadMatrices, "load_matrices", "SVN", kWholeSubgroup | kLoads, &Target::has_lane_map),
      observer(MultiplyMatrices, "multiply_matrices", "VVVN", kWholeSubgroup, &Target::has_lane_map),

      pure(DescribeMatrix, "describe_matrix", "SVNNN", 0, &Target::has_warpgroups),
      action(WarpgroupMultiply, "warpgroup_multiply", "VVVNNNR|R*", kAmongWarps, &Target::has_warpgroups),
      action(WarpgroupFence, "warpgroup_fence", "", kAmongWarps, &Target::has_warpgroups),
      action(WarpgroupCommit, "warpgroup_commit", "", kAmongWarps, &Target::has_warpgroups),
      action(WarpgroupWait, "warpgroup_wait", "N", kAmongWarps, &Target::has_warpgroups),
      action(ProxyFence, "proxy_fence", "", kOrdersMemory, &Target::has_warpgroups),
      action(MbarrierInit, "mbarrier_init", "SN", kOrdersMemory, &Target::has_box_copies),
      action(MbarrierArrive, "mbarrier_arrive", "SV|V", kOrdersMemory, &Target::has_box_copies),
      action(MbarrierWait, "mbarrier_wait", "SVV", kOrdersMemory, &Target::has_box_copies),
      action(BoxCopy, "box_copy", "SVVVNSVSV", kOrdersMemory | kLoads, &Target::has_box_copies),
      action(SetRegisters, "set_registers", "NN", kAmongWarps, &Target::has_box_copies),

      action(If, "if", "VC", kNests),
      action(IfElse, "if_else", "VCC", kNests),
      action(For, "for", "VVC", kNests | kHasResult),  // Over [from, to). Only its child sees its result, the index.
      action(Block, "block", "C|L", kNests),           // With a label, it is a region.
      action(Return, "return", ""),
      action(Barrier, "barrier", "N", kOrdersMemory | kConvergent),  // The Ordering.
      action(AsyncCopy, "async_copy", "SVSV|V", kOrdersMemory | kLoads, &Target::has_async_copy),
      action(AsyncCommit, "async_commit", "", kOrdersMemory, &Target::has_async_copy),
      action(AsyncWait, "async_wait", "N", kOrdersMemory, &Target::has_async_copy),
      action(LaunchDependents, "launch_dependents", "", 0, &Target::has_dependent_launch),
      action(AwaitPrevious, "await_previous", "", kOrdersMemory, &Target::has_dependent_launch),

      action(Call, "call", "L|VVVVVVVVVVVVVVVV", kHasResult | kProgramOnly),
      action(AllReduce, "all_reduce", "SON", kAmongRanks),           // buffer, what combines, group
      action(AllGather, "all_gather", "SSN", kAmongRanks),           // input, output, group
      action(ReduceScatter, "reduce_scatter", "SSON", kAmongRanks),  // input, output, what combines, group
      action(Broadcast, "broadcast", "SNN", kAmongRanks),            // buffer, root, group
  });
}

constexpr auto kOpcodes = [] {
  decltype(opcode_rows()) by_code{};
  for (const OpcodeInfo& row : opcode_rows()) by_code.at(static_cast<size_t>(row.code)) = row;
  return by_code;
}();
static_assert(std::ranges::none_of(kOpcodes, [](const OpcodeInfo& row) { return row.name.empty(); }));

}  // namespace

std::span<const OpcodeInfo> all_opcodes() { return kOpcodes; }

const OpcodeInfo& info(Opcode code) { return kOpcodes.at(static_cast<size_t>(code)); }

}  // namespace rlxc
