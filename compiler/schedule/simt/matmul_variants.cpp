// Chooses the tiles of dense products. Without warpgroups there is a large tile and a small one.

#include <algorithm>
#include <bit>

#include "compiler/kernel/warpgroup.h"
#include "compiler/schedule/common/routed_rows.h"
#include "compiler/schedule/simt/gemv.h"
#include "compiler/schedule/simt/matmul.h"
#include "compiler/schedule/simt/warpgroup_mma.h"
#include "compiler/schedule/simt/warpgroup_tiles.h"

namespace rlxc {
namespace {

using Method = BlockMatmulSchedule::Method;

constexpr int kMostProductSplits = 16;
constexpr int64_t kLeastSplitDepth = 256, kLeastDepthToSplit = 1024;
// In a shorter product, the scalar kernel rounds so seldom that pieces would be more than twice as far off.
constexpr int64_t kLeastDepthForPieces = 256;

// Activations that are kept wider than the weights take their type, unless they could overflow in it.
std::optional<MatrixShape> matrix_for_product(Target target, DType activations, DType weights) {
  const bool may_overflow = activations == DType::F32 && weights == DType::F16 && target.precision != Precision::F16;
  if (!may_overflow || target.precision == Precision::F32) return matrix_for(target, weights);
  target.precision = Precision::TF32;
  return matrix_for(target, DType::F32);
}

// It takes words of four bytes just as it takes words of tf32.
std::optional<MatrixShape> matrix_for_quads(const Target& target) {
  return target.has_byte_matrices ? std::optional(MatrixShape{DType::I32, 16, 16, 8}) : std::nullopt;
}

// The least power of two from `least` that covers `extent`, or else `most`.
int fit(const Dim& extent, int least, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(extent.range().max, least, most)));
}

// For many blocks: as many products as possible for each byte read.
BlockMatmulSchedule large_matmul(const Contraction& sizes, const Target& target, std::optional<MatrixShape> matrix,
                                 DType dtype) {
  if (matrix) {
    // Only a square of 4 x 4 fragments to a subgroup reads shared memory slowly enough for a tensor core. It takes most
    // of 255 registers, though, and leaves few for operands in flight, and none for an image's addresses.
    const bool loads_chunks =
        target.has_fragments && target.subgroup_size >= 32 && sizes.k() % 8 == 0 && sizes.n % 8 == 0;
    const bool is_lean = (target.has_async_copy || loads_chunks) && sizes.taps.rank() == 0 && dtype == matrix->dtype;
    const int subgroups = is_lean ? 4 : 8, columns = fit(sizes.n, 4 * matrix->n, 8 * matrix->n);
    const int across = columns / matrix->n * subgroups / 16;
    return {{8 * matrix->m, columns, subgroups / across, across, 1, matrix},
            2 * matrix->k,
            3,
            Method::Copies,
            target.has_lane_map ? kBand : 0};
  }
  // 8 x 8 accumulators to a thread take about 160 registers, so three of these groups share a processor.
  const int columns = fit(sizes.n, 32, 128), across = std::max(columns / 8, kScalarColumnWorkers);
  const int down = kScalarThreads / across, rows = size_of(dtype) > 4 ? down * 4 : down * 8;
  const int64_t bytes_per_k = int64_t{2} * (rows + columns) * size_of(compute_type(dtype));
  return {{rows, columns, down, across}, fit(std::bit_floor<uint64_t>(target.shared_bytes / bytes_per_k), 4, 16)};
}

// For few blocks: more of them, with more threads on each, to fill the device.
BlockMatmulSchedule small_matmul(const Contraction& sizes, const Target& target, std::optional<MatrixShape> matrix,
                                 DType dtype) {
  if (matrix) {
    return {{2 * matrix->m, 2 * matrix->n, 2, 2, 1, matrix}, fit(sizes.k(), 2 * matrix->k, 4 * matrix->k), 4};
  }
  const int split_k = fit(sizes.k() / 32, 1, std::min(target.max_invocations / 64, 4));
  return {{32, 32, 8, kScalarColumnWorkers, split_k}, std::max(split_k, 2) * (size_of(dtype) > 4 ? 4 : 8), 3};
}

BlockMatmulSchedule tuned(BlockMatmulSchedule schedule, const std::string& prefix, Knobs& knobs) {
  schedule.k = knobs.pick(prefix + "_depth", schedule.k, {2 * schedule.k});
  schedule.stages = knobs.pick(prefix + "_stages", schedule.stages, {2, 3, 4});
  return schedule;
}

class ContractionVariants {
 public:
  ContractionVariants(VariantList& variants, const Graph& graph, const Group& group, const Target& target, Knobs& knobs)
      : variants_(variants),
        graph_(graph),
        group_(group),
        target_(target),
        knobs_(knobs),
        node_(graph[*group.anchor]),
        sizes_(graph, node_),
        dtype_(graph[node_.inputs[0]].type.dtype),
        matrix_(node_.attributes.has_quads() ? matrix_for_quads(target)
                                             : matrix_for_product(target, dtype_, graph[node_.inputs[1]].type.dtype)) {}

  VariantList::Build add_all() {
    BlockMatmulSchedule small = small_matmul(sizes_, target_, matrix_, dtype_);
    if (sizes_.experts > 0) return add_for_experts(small);
    if (node_.op == OpKind::MatMul && sizes_.fewest_rows() == 1 && !can_stream(graph_, group_, target_))
      add_gemvs(small);
    if (suits_warpgroups()) {
      const OperandPath path = operand_path(graph_, group_, target_, matrix_->dtype);
      for (const auto& [when, schedule, splits] : choose_warpgroup_tiles(sizes_, target_, matrix_->dtype, path, knobs_))
        variants_.add(when, with(schedule, splits));
    } else {
      small = tuned(small, "small", knobs_);
      add_small_and_large(small);
    }
    return with(small);
  }

 private:
  VariantList::Build with(const BlockMatmulSchedule& schedule, int splits = 1) const {
    return [&graph = graph_, &group = group_, schedule, splits](const Target& indexed) -> Variant {
      const auto launch = [&](const ReductionSplit& split) {
        return schedule_block_matmul(graph, group, indexed, schedule, split);
      };
      if (splits == 1) return with_block_table(graph, group, indexed, launch({}));
      return split_reduction(graph, group, indexed, splits, OpKind::Add, launch);
    };
  }

  bool suits_warpgroups() const { return target_.has_warpgroups && matrix_ && is_half(matrix_->dtype); }

  // Large tiles pay once the experts' shares of the rows half fill them.
  VariantList::Build add_for_experts(const BlockMatmulSchedule& usual_small) {
    const BlockMatmulSchedule small = tuned(usual_small, "small", knobs_);
    const BlockMatmulSchedule large = suits_warpgroups()
                                          ? BlockMatmulSchedule{warpgroup_block(128, 128, matrix_->dtype), 64, 6}
                                          : tuned(large_matmul(sizes_, target_, matrix_, dtype_), "large", knobs_);
    variants_.add(less(sizes_.m(), sizes_.experts * large.block.m / 2), with(small));
    variants_.add({}, with(large));
    return with(small);
  }

  Dim blocks_of(const BlockShape& block) const {
    return max(sizes_.batch.elements(), 1) * max(ceil_div(sizes_.m(), block.m), 1) *
           max(ceil_div(sizes_.n, block.n), 1);
  }
  Condition is_deep(const BlockShape& block) const {
    return at_most(kDeepProduct, sizes_.k()) && at_most(blocks_of(block), target_.processors / 8);
  }
  int k_splits(int standard) { return knobs_.pick("k_splits", standard, {4, kMostProductSplits, 64}); }

  void add_gemvs(const BlockMatmulSchedule& small) {
    const Condition has_one_row = less(sizes_.m(), 2);
    variants_.add(has_one_row && is_deep(small.block), [&](const Target& narrow) {
      return split_reduction(
          graph_, group_, narrow, k_splits(kMostProductSplits), OpKind::Add,
          [&](const ReductionSplit& splits) { return schedule_gemv(graph_, group_, narrow, splits); });
    });
    variants_.add(has_one_row, [&](const Target& narrow) { return schedule_gemv(graph_, group_, narrow); });
  }

  // Split-K across workgroups, for products whose small blocks would leave half of the device idle.
  void add_split(const BlockMatmulSchedule& small) {
    const Dim blocks = blocks_of(small.block), depth = sizes_.k();
    Condition when = is_deep(small.block);
    int64_t count = kMostProductSplits;
    if (depth.is_constant()) {
      when = at_most(kLeastDepthToSplit, depth) && less(blocks, target_.processors / 2);
      const int64_t wanted = ceil_div(target_.processors, smallest_nonempty(blocks)).offset();
      count = std::min({count, wanted, depth.offset() / kLeastSplitDepth});
    }
    variants_.add(when, [&](const Target& narrow) { return with(small, k_splits(static_cast<int>(count)))(narrow); });
  }

  void add_small_and_large(const BlockMatmulSchedule& small) {
    add_split(small);
    const BlockMatmulSchedule large = tuned(large_matmul(sizes_, target_, matrix_, dtype_), "large", knobs_);
    const Dim blocks = sizes_.batch.elements() * (sizes_.m() / (large.block.m / 2)) * ceil_div(sizes_.n, large.block.n);
    // Small tiles run at about half the speed, or a quarter beside a matrix unit, so they pay only while large ones
    // would leave that much of the device idle. The count is in half blocks.
    const int fewest = fewest_large_blocks(matrix_ ? target_.processors / 2 : target_.processors, knobs_);
    variants_.add(less(blocks, fewest), with(small));
    if (may_cut_into_pieces() && knobs_.pick("cuts_f32", 1, {0}) != 0) {
      const BlockShape block = warpgroup_block(2 * kWarpgroupRows, fit(sizes_.n, 64, 128), DType::BF16);
      // A step's operands wait in registers, beside their addresses and two sets of sums.
      const bool is_lean = sizes_.taps.elements() == 1 && sizes_.k() % 4 == 0 && sizes_.n % 4 == 0;
      variants_.add(at_most(kLeastDepthForPieces, sizes_.k()),
                    with({block, is_lean ? 64 : 32, 2, Method::Pieces, kBand}));
    }
    variants_.add({}, with(large));
  }

  bool may_cut_into_pieces() const {
    return target_.has_warpgroups && !matrix_ && dtype_ == DType::F32 && target_.precision != Precision::F32 &&
           graph_[node_.inputs[1]].op != OpKind::Unpack;
  }

  VariantList& variants_;
  const Graph& graph_;
  const Group& group_;
  const Target& target_;
  Knobs& knobs_;
  const Node& node_;
  Contraction sizes_;
  DType dtype_;  // Of A.
  std::optional<MatrixShape> matrix_;
};

}  // namespace

VariantList::Build add_contraction(VariantList& variants, const Graph& graph, const Group& group, const Target& target,
                                   Knobs& knobs) {
  const Node& node = graph[*group.anchor];
  if (graph[node.inputs[0]].op == OpKind::Quantize) {
    throw Error("{} cannot multiply bytes by the weights of '{}'", target.backend, node.source)
        .fix("compile from the original model, not from the graph text of another target");
  }
  return ContractionVariants(variants, graph, group, target, knobs).add_all();
}

}  // namespace rlxc
