#include "compiler/schedule/simd/simd.h"

#include <algorithm>

#include "compiler/passes/in_place.h"
#include "compiler/passes/narrow_copies.h"
#include "compiler/schedule/common/attention.h"
#include "compiler/schedule/common/routed_rows.h"
#include "compiler/schedule/common/templates.h"
#include "compiler/schedule/simd/byte_product.h"
#include "compiler/schedule/simd/layouts.h"

namespace rlxc {
namespace {

constexpr int kTileRows = 6, kMostTileRows = 8, kOddWidth = 3, kNarrowWidth = 2;
constexpr int64_t kFewColumnTiles = 7;
constexpr int kRowTilesPerPanel = 24;  // Enough to hide the fetch of a panel from memory.
constexpr int kByteTileRows = 8, kPanelsPerByteGemv = 4;
constexpr int kUnroll = 4;
constexpr int64_t kTypicalRows = 128, kHeavyProducts = 1 << 24;
constexpr int64_t kWeightsPerGroup = 1 << 16;  // Passing over fewer is not worth starting a group for.
constexpr int kAttentionKeys = 64;

int clamp_to(const Dim& most, int64_t wanted) {
  return static_cast<int>(std::max<int64_t>(std::min(most.range().max, wanted), 1));
}

// The work of the busier of two threads, where tasks take `width` of the items each.
int64_t longer_half(const Dim& items, int64_t width) {
  return (clamp_to(items, INT32_MAX) + 2 * width - 1) / (2 * width) * width;
}

// The accumulators take three quarters of the registers, which leaves room for a row of weights and a broadcast input.
// Words that must be split take twice that room, and more.
TileShape tile_of_width(int vectors, bool splits_words, const Target& target) {
  const int accumulators = splits_words ? target.vector_registers - 2 * vectors - 4 : target.vector_registers * 3 / 4;
  return {std::min(accumulators / vectors, kMostTileRows), vectors};
}

// A narrower tile loads more for each product, so it must save an eighth of the work on columns that do not exist.
int choose_width(const Dim& n, const Target& target) {
  const int usual = target.vector_registers * 3 / 4 / kTileRows,
            vectors = clamp_to(ceil_div(n, target.lanes), INT32_MAX);
  const auto padded = [&](int64_t width) { return (vectors + width - 1) / width * width; };
  int width = usual;
  for (const int other : {kOddWidth, kNarrowWidth}) {
    if (padded(other) * 8 <= padded(width) * 7) width = other;
  }
  return std::min(width, vectors);
}

// The channels of a pass, or 0 for one pass over all of K. Short passes would mostly move accumulators about.
int64_t choose_pass(const Contraction& sizes, int64_t most_steps) {
  if (!sizes.channels.is_constant() || sizes.k().offset() <= most_steps * sizes.depth) return 0;
  for (int64_t steps = most_steps; steps > most_steps / 4; --steps) {
    if (sizes.channels % (steps * sizes.depth) == 0) return steps * sizes.depth;
  }
  return 0;
}

MatmulSchedule choose_matmul(const Contraction& sizes, bool splits_words, const Target& target, Knobs& knobs) {
  const Dim m = sizes.m(), k = sizes.k();
  const int vectors = knobs.pick("vectors", choose_width(sizes.n, target), {2, 3});
  const TileShape tile = tile_of_width(vectors, splits_words, target);
  MatmulSchedule schedule{.tile = {clamp_to(m, tile.rows), vectors}, .row_tiles = kRowTilesPerPanel};
  const Dim steps = ceil_div(sizes.channels, sizes.depth);
  const int64_t weights = (ceil_div(k, sizes.depth) * sizes.n).range().max;  // In words.

  // Unrolling saves issue slots, which run short on a core shared by two threads. It costs compile time, though.
  const int64_t likely_rows = sizes.fewest_rows() > 1 ? sizes.fewest_rows() : kTypicalRows;
  const bool is_heavy =
      weights >= kHeavyProducts / likely_rows / std::max<int64_t>(sizes.batch.elements().range().min, 1);
  const int unroll = is_heavy || proves_at_most(steps, kUnroll) ? kUnroll : 1;
  schedule.unroll = clamp_to(steps, knobs.pick("unroll", unroll, {2, 4, 8}));

  // Weights that stay in cache can be reread for every tile of rows, and then the results are written in order.
  const int64_t cached = int64_t{knobs.pick("pass_kib", target.cache_kib, {16, 64, 4096})} * 1024 / size_of(DType::F32);
  schedule.rows_outside = knobs.pick("rows_outside", weights <= cached, {0, 1});
  if (schedule.rows_outside) {
    schedule.column_tiles = clamp_to(ceil_div(sizes.n, vectors * target.lanes), INT32_MAX);
    schedule.row_tiles = clamp_to(m, kWeightsPerGroup / std::max<int64_t>(weights, 1));
  } else {
    schedule.pass_channels = choose_pass(sizes, cached / vectors / target.lanes);
    // Every column reads a block's inputs again, and long rows would not stay in the next cache.
    if (schedule.pass_channels > 0 && k.offset() > 2 * schedule.pass_channels) schedule.row_tiles /= 2;
  }
  // Activations that another core made are slower to get than weights, which both can fetch ahead.
  // So the threads share out the rows, unless the weights are far larger and their columns split evenly.
  const bool has_few_weights = proves_at_most(k * sizes.n, (k + sizes.n) * (2 * sizes.fewest_rows()));
  const Dim column_tiles = ceil_div(sizes.n, vectors * target.lanes) * sizes.batch.elements();
  const bool splits_unevenly = proves_at_most(column_tiles, kFewColumnTiles) && column_tiles % 2 == 1 &&
                               sizes.fewest_rows() >= int64_t{2} * tile.rows;
  schedule.shares_rows = sizes.experts == 0 && sizes.has_constant_weights && (has_few_weights || splits_unevenly);
  schedule.row_tiles = knobs.pick("row_tiles", schedule.row_tiles, {4, 12, 24, 48});
  schedule.column_tiles = knobs.pick("column_tiles", schedule.column_tiles, {4});
  schedule.prefetches = knobs.pick("prefetches", 1, {0});
  schedule.prefetches_results = knobs.pick("prefetches_results", 1, {0});
  return schedule;
}

// One row reads each weight once, so what counts is to keep several streams from memory going, on every thread.
MatmulSchedule choose_gemv(const Contraction& sizes, const Target& target, Knobs& knobs) {
  const int panels =
      std::ranges::min({4, 6, 3}, {}, [&](int width) { return longer_half(ceil_div(sizes.n, kPanelWidth), width); });
  const int wanted = std::min(panels * static_cast<int>(kPanelWidth) / target.lanes, target.vector_registers / 2);
  return {.tile = {1, clamp_to(ceil_div(sizes.n, target.lanes), knobs.pick("gemv_vectors", wanted, {2, 4, 8, 12}))}};
}

// The fields of one panel are several streams already.
MatmulSchedule choose_byte_gemv(const Contraction& /*sizes*/, const Target& target, Knobs& knobs) {
  return {.tile = {1, static_cast<int>(kPanelWidth) / target.lanes},
          .column_tiles = knobs.pick("gemv_panels", kPanelsPerByteGemv, {1, 2, 8})};
}

// One vector's codes stay in registers while the rows pass by. A wider tile would have to spill them.
MatmulSchedule choose_byte_matmul(const Contraction& sizes, const Target& target, Knobs& knobs) {
  return {
      .tile = {clamp_to(sizes.m(), knobs.pick("byte_rows", kByteTileRows, {4, 6})), knobs.pick("byte_vectors", 1, {2})},
      .row_tiles = knobs.pick("row_tiles", kRowTilesPerPanel, {4, 8}),
      .column_tiles = static_cast<int>(kPanelWidth) / target.lanes};
}

// Decoded weights take no registers, so there is room for two vectors to share each load of an input. It is empty if
// the rows are so long that even one vector's would not fit on the stack.
std::optional<MatmulSchedule> choose_decoded_matmul(const Graph& graph, const Group& group, const Contraction& sizes,
                                                    const Target& target, Knobs& knobs) {
  const int64_t fitting = target.shared_bytes * 3 / 4 / decoded_bytes(graph, group, target);
  if (fitting == 0) return {};
  const int wanted = knobs.pick("decoded_vectors", target.vector_registers / 16, {1, 2});
  const int vectors = clamp_to(ceil_div(sizes.n, target.lanes), std::min<int64_t>(wanted, fitting));
  const int rows =
      knobs.pick("decoded_rows", std::min(target.vector_registers * 3 / 8 / vectors, kByteTileRows), {4, 6});
  return MatmulSchedule{.tile = {clamp_to(sizes.m(), rows), vectors},
                        .row_tiles = knobs.pick("row_tiles", kRowTilesPerPanel, {4, 8}) * 2,
                        .column_tiles = std::max(static_cast<int>(kPanelWidth) / target.lanes / vectors, 1),
                        .decodes_once = true};
}

AttentionSchedule choose_streaming(const Target& target, Knobs& knobs) {
  const TileShape tile = {target.vector_registers / 4, knobs.pick("query_vectors", 2, {3})};
  return {tile, knobs.pick("keys", kAttentionKeys, {32, 48, 96}), knobs.pick("unroll", kUnroll, {1, 2, 8})};
}

std::vector<Variant> schedule_contraction(const Graph& graph, const Group& group, Target target, Knobs& knobs) {
  const Node& node = graph[*group.anchor];
  if (size_of(node.type.dtype) > size_of(DType::F32)) target.vector_registers /= 2;  // A vector of those takes two.
  const Contraction sizes(graph, node);
  const bool has_bytes = graph[node.inputs[0]].op == OpKind::Quantize;
  std::vector<Variant> variants;
  const Condition has_few_rows = sizes.experts > 0 ? has_few_routed_rows(sizes) : less(sizes.m(), 2);
  if (sizes.experts > 0 ? !has_few_rows.is_never() : sizes.taps.elements() == 1 && sizes.fewest_rows() == 1) {
    const MatmulSchedule schedule = (has_bytes ? choose_byte_gemv : choose_gemv)(sizes, target, knobs);
    Variant& gemv = variants.emplace_back(schedule_matmul(graph, group, target, schedule));
    gemv.launches[0].name = "gemv";
    gemv.when = has_few_rows;
    if (gemv.when.is_always()) return variants;
  }
  const auto add = [&](const MatmulSchedule& schedule, const Condition& when) {
    variants.push_back(with_block_table(graph, group, target, schedule_matmul(graph, group, target, schedule)));
    variants.back().when = when;
  };
  // Decoding ahead pays once a second tile of rows meets the same weights.
  const auto decoded = has_bytes ? choose_decoded_matmul(graph, group, sizes, target, knobs) : std::nullopt;
  const Condition is_plain =
      decoded ? at_most(sizes.m(), kByteTileRows * std::max<int64_t>(sizes.experts, 1)) : Condition();
  const bool splits_words = node.attributes.has_quads()
                                ? target.code_bits < kByteBits
                                : sizes.depth > 1 && is_float(node.type.dtype) &&
                                      (!target.has_bf16_dot || graph[node.inputs[0]].type.dtype == DType::F32);
  if (!is_plain.is_never()) {
    add(has_bytes ? choose_byte_matmul(sizes, target, knobs) : choose_matmul(sizes, splits_words, target, knobs),
        is_plain);
  }
  if (decoded && !is_plain.is_always()) add(*decoded, {});
  return variants;
}

std::vector<Variant> attention_variants(const Graph& graph, const Group& group, const Target& target, Knobs& knobs) {
  const Node& node = graph[*group.anchor];
  std::vector<Variant> variants;
  if (const Condition decodes = less(node.type.shape[-2], 2); may_decode(graph, node) && !decodes.is_never()) {
    variants.emplace_back(schedule_decode_attention(graph, group, target)).when = decodes;
    if (variants[0].when.is_always()) return variants;
  }
  variants.emplace_back(schedule_attention(graph, group, target, choose_streaming(target, knobs)));
  return variants;
}

}  // namespace

std::vector<Group> fuse_for_simd(const Graph& graph) {
  return with_scatters_in_place(graph, with_narrow_copies(graph, fuse(graph)));
}

std::vector<Variant> schedule_simd(const Graph& graph, const Group& group, const Target& target, Knobs& knobs) {
  if (auto variants = schedule_by_layout(graph, group, target); !variants.empty()) return variants;
  // clang-format off
  switch (graph[group.anchor.value_or(group.root())].op) {
    using enum OpKind;
    case MatMul: case Conv: return schedule_contraction(graph, group, target, knobs);
    case ToTiles: case FromTiles: return {schedule_tile_transform(graph, group, target)};
    case Quantize: return {schedule_quantize(graph, group, target)};
    case DeltaRule: return {schedule_delta_rule_in_cache(graph, group, target)};
    case Attention: return attention_variants(graph, group, target, knobs);
    case AttentionBackward: return {schedule_attention_backward(graph, group, target, choose_streaming(target, knobs))};
    default: return {schedule_common(graph, group, target)};
  }
  // clang-format on
}

}  // namespace rlxc
