// Matrix products, and attention's operators.

#include <algorithm>
#include <cmath>

#include "compiler/frontend/rlx/operator.h"

namespace rlxc::rlx {
namespace {

Tensor product(const Call& c) { return matmul(c[0], c[1]); }
Tensor product_and_sum(const Call& c) { return activate(c, "activation", product(c) + c[2]); }

Tensor low_rank_update(const Call& c) {
  const Tensor update = matmul(matmul(c[0], c[2]), c[3]) * c.real("scale");
  return product(c) + update;
}

// One side of a general product, as [batch, free, contracted].
struct Factor {
  Tensor matrices;
  Shape batch, free, contracted;
};

Factor arrange(const Call& c, Tensor x, const Ints& batch, const Ints& contracted) {
  Ints order = batch;
  for (const int64_t axis : count_up(0, x.rank())) {
    if (std::ranges::count(batch, axis) + std::ranges::count(contracted, axis) == 0) order.push_back(axis);
  }
  order.insert(order.end(), contracted.begin(), contracted.end());
  c.need(std::ssize(order) == x.rank(), "distinct axes within each operand's rank");
  const Tensor moved = transpose(x, order);
  const Shape rest = moved.shape().drop_front(std::ssize(batch));
  Factor side{{}, x.shape().pick(batch), rest.drop_back(std::ssize(contracted)), x.shape().pick(contracted)};
  side.matrices = reshape(moved, {side.batch.elements(), side.free.elements(), side.contracted.elements()});
  return side;
}

Tensor dot_general(const Call& c) {
  const Factor a = arrange(c, c[0], c.integers("lhs_batch"), c.integers("lhs_contracting"));
  const Factor b = arrange(c, c[1], c.integers("rhs_batch"), c.integers("rhs_contracting"));
  c.need(a.batch == b.batch && a.contracted == b.contracted, "equal batch and contracting extents on both sides");
  return reshape(matmul(a.matrices, transpose(b.matrices, {0, 2, 1})), a.batch.append(a.free).append(b.free));
}

// As a reduction it reads the chosen matrices in place; a matmul would need a copy for each row.
Tensor grouped_product(const Call& c) {
  const Shape& rows = c[0].shape();
  c.need(rows.rank() == 2 && c[1].rank() == 3 && c[1].shape()[1] == rows[1] && c[2].shape() == Shape{rows[0]},
         "[M, K], [E, K, N] and [M]");
  const Tensor chosen = widen(gather(c[1], as_indices(c[2], c[1].shape()[0]), 0));
  const Tensor sums = reduce(reshape(widen(c[0]), rows.append({1})) * chosen, OpKind::Add, {1});
  return cast(reshape(sums, {rows[0], c[1].shape()[2]}), c[0].dtype());
}

Tensor swap_heads_and_positions(Tensor x) { return transpose(x, {0, 2, 1, 3}); }

// The scores of [batch, heads, queries, keys], with those that the mask hides at minus infinity.
Tensor apply_mask(const Call& c, Tensor scores) {
  const std::string& kind = c.text("mask_kind");
  const Shape& shape = scores.shape();
  c.need_operands(kind == "Custom" || kind == "Bias" ? 4 : 3);
  if (kind == "None") return scores;
  if (kind == "Bias") return scores + cast(c[3], scores.dtype());
  const Tensor hidden = like(scores, -HUGE_VAL);
  if (kind == "Custom") {
    const Tensor keeps = cast(reshape(c[3], {shape[0], 1, 1, shape[3]}), DType::F32);
    return select(keeps < like(keeps, 0.5), hidden, scores);
  }
  c.need(
      c.graph.require({shape[2], shape[3], false, fmt::format("attention '{}': a key for each query", c.graph.source)}),
      "at least as many keys as queries");
  const Tensor key = iota(c.graph, shape, 3), past = extent(c.graph, shape[3] - shape[2]);
  const Tensor query = iota(c.graph, shape, 2) + past, is_ahead = query < key;
  if (kind == "Causal") return select(is_ahead, hidden, scores);
  return select(is_ahead | (key + extent(c.graph, c.integer("SlidingWindow")) < query), hidden, scores);
}

// Spelled out, so that the pass that recognises attention decides when one kernel can do it.
Tensor attention(const Call& c) {
  const int64_t heads = c.integer("num_heads"), size = c.integer("head_dim"), rank = c[0].rank();
  const int64_t value_size = c.has("v_head_dim") ? c.integer("v_head_dim") : size;
  c.need((rank == 3 || rank == 4) && heads > 0 && size > 0 && value_size > 0, "3 or 4 axes, and heads with a size");
  const bool heads_lead = rank == 4 && c[0].shape()[1] == heads;
  if (heads_lead && heads > 1 && c[0].shape()[2] == heads) {
    c.warn(
        fmt::format("attention '{}' has as many positions as heads, so its layout is ambiguous; "
                    "taking it as [batch, heads, sequence, size]",
                    c.graph.source));
  }
  const bool is_capped = c.has("attn_logit_softcap");
  const auto split = [&](Tensor x, int64_t width) {
    const Shape& shape = x.shape();
    c.need(x.rank() == rank &&
               (rank == 3 ? shape[2] == heads * width : shape[heads_lead ? 1 : 2] == heads && shape[3] == width),
           fmt::format("operands of one layout with {} heads of {}", heads, width));
    if (is_capped) x = widen(x);
    return heads_lead ? x : swap_heads_and_positions(reshape(x, {shape[0], shape[1], heads, width}));
  };
  const Tensor queries = split(c[0], size), keys = split(c[1], size), values = split(c[2], value_size);

  const double scale = c.has("score_scale") ? c.real("score_scale") : 1 / std::sqrt(static_cast<double>(size));
  Tensor scores = matmul(queries, transpose(keys, {0, 1, 3, 2})) * scale;
  if (is_capped) {
    const double cap = c.real("attn_logit_softcap");
    c.need(cap > 0, "a positive attn_logit_softcap");
    scores = make(OpKind::Tanh, {scores * (1 / cap)}) * cap;
  }
  scores = apply_mask(c, scores);
  const Tensor weights =
      c.size() == 4 ? softmax_or_zeros(scores) : make(OpKind::Softmax, {scores});  // A mask may hide all.
  const Tensor y = cast(matmul(weights, values), c[0].dtype());
  if (heads_lead) return y;
  const Tensor merged = swap_heads_and_positions(y);
  return rank == 4 ? merged : reshape(merged, merged.shape().drop_back(2).append({heads * value_size}));
}

Tensor rope(const Call& c) {
  const Shape& shape = c[0].shape();
  const int64_t size = c.integer("head_dim"), rotated = c.integer("n_rot"), half = rotated / 2;
  c.need(shape.rank() == 3 && size > 0 && shape[2] % size == 0, "[batch, sequence, heads * head_dim]");
  c.need(rotated % 2 == 0 && rotated <= size, "an even n_rot of at most head_dim");
  if (rotated == 0) return c[0];
  // The pairs are the two halves or, for GPT-J, neighbours: the halves of an axis of 2.
  const bool pairs_neighbours = c.text("style") == "GptJ";
  const auto table = [&](Tensor stored) {
    const Dim width = stored.rank() > 1 ? stored.shape()[-1] : half;
    const Tensor rows = reshape(stored, {stored.shape().elements() / width, width});
    const Tensor used = cast(slice(slice(rows, 0, 0, shape[1]), 1, 0, half), c[0].dtype());
    if (pairs_neighbours) return reshape(used, {shape[1], 1, half, 1});
    return reshape(concat({used, used}, 1), {shape[1], 1, rotated});
  };
  const Shape heads = shape.with(2, shape[2] / size);
  const Tensor x = reshape(c[0], heads.append({size})), part = slice(x, 3, 0, rotated);
  const Tensor pairs = pairs_neighbours ? reshape(part, heads.append({half, 2})) : part;
  const Tensor result = reshape(make(OpKind::Rope, {pairs, table(c[1]), table(c[2])}), part.shape());
  return reshape(concat({result, slice(x, 3, rotated, size - rotated)}, 3), shape);
}

}  // namespace

Operators matrix_operators() {
  using enum Presence;
  const Variants masks = {{"None"}, {"Causal"}, {"SlidingWindow", {{"SlidingWindow"}}}, {"Custom"}, {"Bias"}};
  const std::vector<Field> attention_fields = {{"num_heads"},
                                               {"head_dim"},
                                               {"v_head_dim", Wire::U64, OptionalSinceB},
                                               enum_field("mask_kind", masks),
                                               {"score_scale", Wire::F32, Optional},
                                               {"attn_logit_softcap", Wire::F32, Optional}};
  const std::vector<Field> dot_fields = {{"lhs_contracting", Wire::U64s},
                                         {"rhs_contracting", Wire::U64s},
                                         {"lhs_batch", Wire::U64s},
                                         {"rhs_batch", Wire::U64s}};
  const Field activation = enum_field("activation", activation_variants(), Optional);
  return {
      {{19, 19}, "MatMul", {}, 2, product},
      {{20, 20}, "DotGeneral", dot_fields, 2, dot_general},
      {{38, 38}, "Attention", attention_fields, {3, 4}, attention},
      {{39, 39}, "Rope", {{"head_dim"}, {"n_rot"}, enum_field("style", {{"NeoX"}, {"GptJ"}})}, 3, rope},
      {{67, 77}, "LoraMatMul", {{"scale", Wire::F32}}, 4, low_rank_update},
      {{79, 89}, "GroupedMatMul", {}, 3, grouped_product},
      {{124, 136}, "FusedMatMulBiasAct", {activation}, 3, product_and_sum},
      {{Numbers::kAbsent, 137}, "FusedMatMulResidual", {}, 3, product_and_sum},
  };
}

}  // namespace rlxc::rlx
