// Attention and rotary embeddings, as ONNX and as ONNX Runtime spell them. Inside, all is [batch, heads, tokens, size].

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

// From [batch, tokens, heads * size], unless it has its heads already.
Tensor split_heads(Call& c, Tensor x, const Dim& heads) {
  c.need(x.rank() == 4 || (x.rank() == 3 && proves_below(0, heads)), "4 axes, or 3 and a number of heads");
  if (x.rank() == 4) return x;
  return transpose(reshape(x, x.shape().drop_back(1).append({heads, x.shape()[2] / heads})), {0, 2, 1, 3});
}

Tensor merge_heads_like(Tensor y, Tensor model) {
  if (model.rank() == 4) return y;
  return reshape(transpose(y, {0, 2, 1, 3}), {y.shape()[0], y.shape()[2], y.shape()[1] * y.shape()[3]});
}

Tensor per_batch(Tensor lengths) { return along(cast(lengths, DType::I64), 0, 4); }

struct Heads {
  Tensor queries, keys, values;
  Tensor mask = like(queries, 0);  // It is added to the scores.

  Tensor query_positions() const { return iota(*keys.graph, {queries.shape()[2], 1}, 0); }
  Tensor key_positions() const { return iota(*keys.graph, {keys.shape()[2]}, 0); }
  void hide(Tensor condition) { mask = select(condition, like(mask, -HUGE_VAL), mask); }
  void add(Tensor bias) { mask = mask == like(mask, 0) ? cast(bias, mask.dtype()) : mask + cast(bias, mask.dtype()); }

  // Returns how many there were.
  Dim prepend(Tensor past_keys, Tensor past_values) {
    keys = concat({past_keys, keys}, 2);
    values = concat({past_values, values}, 2);
    return past_keys.shape()[2];
  }

  // The scores after scaling, capping, masking and softmax.
  std::array<Tensor, 4> stages(Call& c) const {
    const Tensor scaled = matmul(widen(queries), swap_last(widen(repeated(keys)))) * scale(c);
    const Tensor capped = soft_capped(scaled, cap(c)), masked = capped + widen(mask);
    return {scaled, capped, masked, softmax_or_zeros(masked)};
  }

  Tensor attend(Call& c) const {
    AttentionInputs inputs = {queries, repeated(keys), repeated(values)};
    if (mask != like(mask, 0)) inputs.mask = mask;
    return attention(inputs, {.scale = scale(c), .zero_empty_rows = true, .keeps_nan = true, .soft_cap = cap(c)});
  }

  static double cap(Call& c) { return std::max<double>(c.real("softcap", 0), 0); }
  Tensor repeated(Tensor x) const {
    return cast(repeat_each(x, 1, queries.shape()[1] / x.shape()[1]), queries.dtype());
  }
  double scale(Call& c) const {
    c.need(queries.shape()[3].is_constant(), "heads of a fixed size");
    const double standard = 1 / std::sqrt(static_cast<double>(queries.shape()[3].offset()));
    const double given = c.real("scale", standard);
    return given == 0 && !c.node.domain.empty() ? standard : given;
  }
};

// A mask may end before the keys do. One of a single column broadcasts, unless there are known to be more.
bool may_be_short(Call& c, const Dim& columns, const Dim& keys) {
  if (columns == 1) return proves_below(1, keys);
  if (c.presumer.presumes({keys, columns, false, fmt::format("Attention '{}': a mask for each key", c.node.name)})) {
    return false;
  }
  c.need(c.graph.require({columns, keys, false, fmt::format("Attention '{}': the mask's length", c.node.name)}),
         "a mask that is no longer than its keys");
  return true;
}

Results attention(Call& c) {
  c.ignore({"softmax_precision"});
  const int64_t shared = c.integer("kv_num_heads", 0);
  Heads heads{split_heads(c, c[0], c.integer("q_num_heads", 0)), split_heads(c, c[1], shared),
              split_heads(c, c[2], shared)};
  Tensor positions = heads.query_positions();
  if (c.has(4)) positions = positions + heads.prepend(c[4], c[5]);
  if (c.has(6) && !c.has(4)) positions = positions + per_batch(c[6]) + (0 - heads.queries.shape()[2]);
  const Tensor keys = heads.key_positions();
  if (c.has(3)) {
    c[3].dtype() == DType::Bool ? heads.hide(~c[3]) : heads.add(c[3]);
    const int last = c[3].rank() - 1;
    if (c.opset >= 24 && last >= 0 && (c.has(6) || may_be_short(c, c[3].shape()[last], keys.shape()[0]))) {
      heads.mask = pad_axis(heads.mask, last, 0, keys.shape()[0], -HUGE_VAL);
    }
  }
  const int64_t left = c.integer("left_window_size", -1), right = c.integer("right_window_size", -1);
  if (c.integer("is_causal", 0)) heads.hide(positions < keys);
  if (left >= 0) heads.hide(number(keys, left) < positions - keys);
  if (right >= 0) heads.hide(number(keys, right) < keys - positions);
  if (c.has(6)) heads.hide(~(keys < per_batch(c[6])));
  const int64_t stage = c.integer("qk_matmul_output_mode", 0);
  c.need(stage >= 0 && stage < 4, "a qk_matmul_output_mode from 0 to 3");
  return {merge_heads_like(heads.attend(c), c[0]), heads.keys, heads.values,
          c.wants(3) ? cast(heads.stages(c).at(stage), c[0].dtype()) : Tensor()};
}

// The tables are [batch, tokens, pairs]. A pair is one element of each half or, when interleaved, two neighbours.
Tensor rotate(Call& c, Tensor x, Tensor cosines, Tensor sines, bool is_interleaved) {
  c.need(cosines.rank() == 3 && sines.rank() == 3, "tables of [batch, sequence, size / 2], or position ids");
  const Dim size = cosines.shape()[2] * 2;
  const auto table = [&](Tensor rows) {
    const Tensor half = insert_axis(rows, 1);
    return is_interleaved ? insert_axis(half, 4) : concat({half, half}, 3);
  };
  const Tensor part = slice(x, 3, 0, size);
  const Tensor pairs = is_interleaved ? reshape(part, x.shape().drop_back(1).append({size / 2, 2})) : part;
  const Tensor rotated = make(OpKind::Rope, {pairs, table(cosines), table(sines)});
  return concat({reshape(rotated, part.shape()), slice(x, 3, size, x.shape()[3] - size)}, 3);
}

// Input `position` is a table with a column for each pair that turns.
Tensor rotary_table(Call& c, size_t position, Tensor x) {
  const int64_t given = c.integer("rotary_embedding_dim", 0);
  c.need(c[position].rank() >= 2, "tables with a row for each position");
  return slice(c[position], c[position].rank() - 1, 0, (given ? given : x.shape()[3]) / 2);
}

Results rotary_embedding(Call& c) {
  const Tensor x = split_heads(c, c[0], c.integer("num_heads", 0));
  const auto table = [&](size_t input) {
    return c.has(3) ? c.look_up(rotary_table(c, input, x), c[3]) : rotary_table(c, input, x);
  };
  return merge_heads_like(rotate(c, x, table(1), table(2), c.integer("interleaved", 0) != 0), c[0]);
}

// A lone position id is that of the first token.
Results microsoft_rotary_embedding(Call& c) {
  c.need(c.real("scale", 1) == 1 && c.integer("is_packed_batching", 0) == 0, "no scale or packed batching");
  c.need(c[0].rank() >= 3 && c[2].rank() == 2, "a batch of sequences, and tables with a row for each position");
  const int64_t given = c.integer("num_heads", 0);
  const Tensor x = split_heads(c, c[0], given ? given : c[0].shape()[2] / (c[2].shape()[1] * 2));
  const Tensor positions = c[1].rank() == 2 ? c[1] : reshape(c[1], {}) + iota(c.graph, {1, x.shape()[2]}, 1);
  const auto table = [&](size_t input) { return c.look_up(rotary_table(c, input, x), positions); };
  return merge_heads_like(rotate(c, x, table(2), table(3), c.integer("interleaved", 0) != 0), c[0]);
}

// The masks of ONNX Runtime's Attention and MultiHeadAttention. Padding is a length for each sequence, or flags.
void mask_padding(Call& c, Heads& heads, Tensor padding, Tensor bias, const Dim& past) {
  const Tensor filter = like(heads.mask, c.real("mask_filter_value", -10000));
  if (bias) heads.add(bias);
  if (padding) {
    c.need(padding.rank() >= 1 && padding.rank() <= 3, "a mask of 1 to 3 axes");
    c.need_equal(padding.shape()[0], heads.queries.shape()[0], "a mask with an entry for each sequence");
    const Tensor flags = padding.rank() == 2 ? insert_axis(padding, 1) : padding;
    const Tensor is_kept = padding.rank() == 1 ? heads.key_positions() < per_batch(padding) : insert_axis(flags, 1) > 0;
    heads.add(or_zero(~is_kept, filter));
  }
  if (c.integer("unidirectional", 0)) heads.hide(heads.query_positions() + past < heads.key_positions());
}

// Queries, keys and values that lie side by side along the last axis.
Heads split_projections(Call& c, Tensor all, const Shape& widths, int64_t query_heads, int64_t key_heads) {
  c.need(all.rank() == 3 && widths.rank() == 3, "a batch of sequences, and three widths");
  return {split_heads(c, slice(all, 2, 0, widths[0]), query_heads),
          split_heads(c, slice(all, 2, widths[0], widths[1]), key_heads),
          split_heads(c, slice(all, 2, widths[0] + widths[1], widths[2]), key_heads)};
}

Results projecting_attention(Call& c) {
  c.need(!c.has(6), "no shared past buffer");
  return attend_to_projections(c, c.plus(matmul(c[0], c[1]), 2), c.optional(3), c.optional(4), c.optional(5));
}

// Keys and values that have their heads already also have their bias.
Results multi_head_attention(Call& c) {
  c.need(c[0].rank() == 3 && c.has(2) && !c.has(8) && !c.has(9),
         "separate queries, keys and values, and no shared past buffer");
  const auto projection = [&](int input) {
    Tensor x = c[input];
    if (c.has(3) && x.rank() == 3)
      x = x + slice(reshape(c[3], {c[3].shape().elements()}), 0, c[0].shape()[2] * input, x.shape()[2]);
    return split_heads(c, x, c.integer("num_heads"));
  };
  Heads heads{projection(0), projection(1), projection(2)};
  const Dim past = c.has(6) ? heads.prepend(c[6], c[7]) : 0;
  mask_padding(c, heads, c.optional(4), c.optional(5), past);
  return {merge_heads_like(heads.attend(c), c[0]), heads.keys, heads.values};
}

// Each sequence's first `past` entries of the cache, then the new ones, then zeros in place of whatever was there.
Tensor extend_cache(Tensor cache, Tensor fresh, Tensor past, const Dim& capacity) {
  const Shape rows = fresh.shape().drop_back(1).with(2, capacity);
  const Tensor offset = iota(*fresh.graph, rows, 2) - entry(past, 3, 0), place = insert_axis(offset, 3);
  const Tensor moved = gather_at(fresh, {iota(*fresh.graph, rows, 0), iota(*fresh.graph, rows, 1), offset});
  const Tensor added = or_zero(is_within(place, fresh.shape()[2]), moved);
  return cache ? select(place < 0, pad_axis(cache, 2, 0, capacity), added) : added;
}

Results group_query_attention(Call& c) {
  c.need(
      std::none_of(c.inputs.begin() + std::min<ptrdiff_t>(11, std::ssize(c.inputs)), c.inputs.end(), std::identity()) &&
          c.integer("smooth_softmax", 0) != 1 && c.integer("qk_output", 0) == 0 && c.integer("causal", 1) == 1,
      "causal attention with no sink, norm, quantized cache or score output");
  c.need(c[0].rank() == 3 && (!c.has(3) || (c[3].rank() == 4 && c[4].rank() == 4)),
         "a batch of sequences, and caches of 4 axes");
  const int64_t count = c.integer("num_heads"), shared = c.integer("kv_num_heads");
  const Dim size = c[0].shape()[2] / (Dim(shared) * 2 + count), tokens = c[0].shape()[1];
  Heads heads = c.has(1)
                    ? Heads{split_heads(c, c[0], count), split_heads(c, c[1], shared), split_heads(c, c[2], shared)}
                    : split_projections(c, c[0], {size * count, size * shared, size * shared}, count, shared);
  // If the past is known to fill its cache, the new keys simply follow it.
  const bool appends = c.has(3) && c.folder.elements(c[5]) == ShapeFolder::Elements{c[3].shape()[2] + tokens - 1} &&
                       c.dim(6) == c[3].shape()[2] + tokens;
  const Tensor lengths = per_batch(c[5]) + 1;
  const Tensor past =
      appends ? with_rank(extent(c.graph, c[3].shape()[2]), 4) : maximum(lengths + (0 - tokens), like(lengths, 0));
  const Tensor positions = past + heads.query_positions();
  const bool is_interleaved = c.integer("rotary_interleaved", 0) != 0;
  if (c.integer("do_rotary", 0)) {
    const Tensor rows = c.has(9) ? c[9] : reshape(positions, {positions.shape()[0], tokens});
    for (Tensor* x : {&heads.queries, &heads.keys}) {
      *x = rotate(c, *x, c.look_up(c[7], rows), c.look_up(c[8], rows), is_interleaved);
    }
  }
  const Dim capacity = c.has(3) ? max(c.dim(6), c[3].shape()[2]) : c.dim(6);
  if (appends) {
    heads.prepend(c[3], c[4]);
  } else {
    c.checked_positions(lengths, capacity + 1);
    heads.keys = extend_cache(c.optional(3), heads.keys, past, capacity);
    heads.values = extend_cache(c.optional(4), heads.values, past, capacity);
  }
  const Tensor keys = heads.key_positions();
  if (c.has(10)) heads.add(pad_axis(with_rank(c[10], 4), 3, 0, capacity));
  heads.hide(appends ? positions < keys : (positions < keys) | ~(keys < lengths));
  if (const int64_t window = c.integer("local_window_size", -1); window >= 0) {
    heads.hide(~(positions - keys < number(keys, window)));
  }
  return {merge_heads_like(heads.attend(c), c[0]), heads.keys, heads.values};
}

}  // namespace

Results attend_to_projections(Call& c, Tensor all, Tensor padding, Tensor past, Tensor bias) {
  c.need(c.integer("do_rotary", 0) == 0 && c.integer("past_present_share_buffer", 0) == 0,
         "no rotary embedding or shared past buffer");
  c.ignore({"rotary_embedding_dim"});
  const int64_t count = c.integer("num_heads");
  const Shape widths = Shape::of(c.integers("qkv_hidden_sizes", Ints(3, all.shape()[-1].offset() / 3)));
  Heads heads = split_projections(c, all, widths, count, count);
  c.need(!past || past.rank() == 5, "a past of 5 axes");
  mask_padding(c, heads, padding, bias, past ? heads.prepend(entry(past, 0, 0), entry(past, 0, 1)) : 0);
  return {merge_heads_like(heads.attend(c), all), c.wants(1) ? stack({heads.keys, heads.values}, 0) : Tensor()};
}

Operators attention_operators() {
  return {
      {"Attention", attention},
      {"RotaryEmbedding", rotary_embedding},
      {"com.microsoft.Attention", projecting_attention},
      {"com.microsoft.GroupQueryAttention", group_query_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.RotaryEmbedding", microsoft_rotary_embedding},
  };
}

}  // namespace rlxc::onnx
