#include "compiler/frontend/decoder/writer.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/build.h"
#include "compiler/graph/pages.h"
#include "compiler/graph/recurrences.h"
#include "runtime/executable/decoder_interface.h"

namespace rlxc::decoder {
namespace {

Range range_of(const Options& options, const std::string& name, int64_t most) {
  const Range asked = options.ranges.contains(name) ? options.ranges.at(name) : Range{1, most};
  if (asked.min > most || asked.max < 1) throw Error("{} must lie in 1..{}", name, most).fix("change that --dim");
  return {std::max<int64_t>(asked.min, 1), std::min(asked.max, most)};
}

// f16 ends at 65504, so it serves only a model that is in f16 itself. bf16 has the range of f32.
DType narrow_cache_type(const Checkpoint& checkpoint, int64_t context, bool will_be_quantized) {
  std::set<DType> types;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    // Files of any type keep vectors, filters and the table of positions in f32.
    const bool is_always_wide =
        tensor.shape.size() != 2 || tensor.shape[1] <= CausalConvInputs::kMostTaps || tensor.shape[0] == context;
    if (tensor.weight.array.dtype != DType::F32 || !is_always_wide) types.insert(tensor.weight.array.dtype);
  }
  if (types == std::set{DType::F16}) return DType::F16;
  types.erase(DType::F32);
  return types.empty() && !will_be_quantized ? DType::F32 : DType::BF16;
}

}  // namespace

Shape batch_and_tokens(Graph& graph, const Options& options, int64_t context) {
  for (const auto& [name, range] : options.ranges) {
    if (name != "batch" && name != "tokens")
      throw Error("the model has no symbolic extent '{}'", name).fix("use batch or tokens");
  }
  return {graph.symbol({"batch", range_of(options, "batch", INT32_MAX)}),
          graph.symbol({"tokens", range_of(options, "tokens", context)})};
}

Writer::Writer(const Checkpoint& checkpoint, int64_t context, const Options& options)
    : WeightWriter(checkpoint, options.quantize), context_(context), has_cache_(options.has_cache) {
  if (!options.keeps_f32) cache_type_ = narrow_cache_type(checkpoint, context, !options.quantize.empty());

  const Shape shape = batch_and_tokens(graph, options, context);
  batch_ = shape[0];
  tokens_ = shape[1];
  const Range positions = {0, has_cache_ ? context : 0};
  asked_capacity_ = graph.symbol({kCapacitySetting, positions});
  capacity_ = max(asked_capacity_, tokens_);
  skipped_ = min(graph.symbol({kSkippedSetting, positions}), tokens_);
  ids_ = graph.input(kTokenInput, {DType::I64, shape});
  position_ = has_cache_ ? graph.setting(kPositionSetting, {batch_}) : extent(graph, 0);
  // The cache is no longer than the context, so this keeps positions within their tables too.
  if (has_cache_) make(OpKind::CheckIndices, {position_}, IndexAttrs{capacity_ - tokens_ + 1});
}

Dim Writer::asked_or(const std::string& symbol, int64_t most, const Dim& otherwise) {
  const Dim asked = graph.symbol({symbol, {0, most}});
  return max(asked + (1 - min(asked, 1)) * otherwise, 1);
}

Writer::Pool Writer::pages() {
  const int64_t most = count_pages(context_);
  const Dim columns = min(asked_or(kColumnsSetting, most, ceil_div(capacity_, kPageTokens)), most);
  return {graph.setting(kPageTableSetting, {batch_, columns}), asked_or(kPagesSetting, INT32_MAX, batch_ * columns)};
}

Writer::Pool Writer::slots() {
  return {graph.setting(kSlotTableSetting, {batch_, 1}), asked_or(kSlotsSetting, INT32_MAX, batch_)};
}

Tensor Writer::by_sequence(Tensor counts, int rank) {
  return counts.rank() == 0 ? counts : reshape(counts, Shape::filled(rank, 1).with(0, counts.shape()[0]));
}

Tensor Writer::shared_matrix(const std::string& name, int64_t in, int64_t out) {
  const Tensor columns = matrix(name, in, out);
  return !has_cache_ || columns.input(0).is(OpKind::Dequantize) ? columns : in_panels(columns);
}

// As unsigned, so that a negative id is an error and does not count from the end.
Tensor Writer::embed_tokens(Tensor matrix) {
  return widen(gather(transpose(matrix, {1, 0}), cast(ids_, DType::U64), 0));
}

Tensor Writer::embed_some_tokens(Tensor matrix, int64_t first, int64_t vocab_size) {
  const Array start = Array::zeros(DType::I64, {1});
  start.set(0, {.integer = first});  // A weight, since the graph is the same on every rank.
  // Looking the ids up among all tokens is what has the runtime check them.
  const Tensor ids = gather(iota(graph, {vocab_size}, 0), cast(ids_, DType::U64), 0);
  const Tensor rows = ids - graph.weight("first_token", {start});
  const Tensor is_here = cast(rows, DType::U64) < cast(extent(graph, matrix.shape()[1]), DType::U64);
  const Tensor found = widen(gather(transpose(matrix, {1, 0}), rows, 0));
  return select(reshape(is_here, ids.shape().append({1})), found, like(found, 0));
}

Tensor Writer::positions() { return iota(graph, {tokens_}, 0) + by_sequence(position_, 2); }

Tensor Writer::embed_positions(const std::string& name, int64_t hidden_size) {
  const StoredTensor& stored = take(name, {context_, hidden_size});
  const Tensor table = graph.weight(name, stored.weight);
  const Tensor values = stored.format ? dequantize(*stored.format, table, {context_, hidden_size}) : table;
  return broadcast(widen(gather(values, positions(), 0)), ids_.shape().append({hidden_size}));
}

Tensor Writer::frequencies(const Rope& rope, bool is_long) {
  const std::vector<float> once = rope.frequencies(is_long);
  const Array twice = Array::zeros(DType::F32, {2 * std::ssize(once)});
  for (int64_t i = 0; i < twice.size(); ++i) twice.set(i, {.real = once[i % once.size()]});
  return graph.weight(graph.source + (is_long ? ".long_frequencies" : ".frequencies"),
                      {.array = twice, .is_table = true});
}

Writer::Rotation Writer::rotation(const Rope& rope) {
  for (const auto& [known, made] : rotations_) {
    if (known == rope) return made;
  }
  graph.source = rotations_.empty() ? "rope" : fmt::format("rope{}", rotations_.size());
  const Tensor steps =
      reshape(cast(positions(), DType::F32), has_cache_ ? Shape{batch_, 1, tokens_, 1} : Shape{tokens_, 1});
  Tensor rates = frequencies(rope, false);
  if (!rope.long_factors.empty()) {
    Tensor length = position_ + extent(graph, tokens_);
    if (has_cache_) length = maximum(length, graph.setting(kLengthSetting, {batch_}));
    const Dim most = graph.symbol({kShortContextSymbol, {rope.short_context, std::max(rope.short_context, context_)}});
    rates = select(by_sequence(extent(graph, most) < length, steps.rank()), frequencies(rope, true), rates);
  }
  const Tensor angles = steps * rates;
  const Rotation made = {make(OpKind::Cos, {angles}) * rope.scale, make(OpKind::Sin, {angles}) * rope.scale};
  return rotations_.emplace_back(rope, made).second;
}

Tensor Writer::last_tokens(Tensor x, int axis, const Dim& count) {
  return slice(x, axis, x.shape()[axis] - count, count);
}

Tensor Writer::split_heads(Tensor x, int64_t heads) {
  return move_axis(reshape(x, x.shape().with(-1, heads).append({x.shape()[-1] / heads})), 2, 1);
}

Tensor Writer::join_heads(Tensor x) {
  const Shape& shape = x.shape();
  return reshape(move_axis(x, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

// A run's first query must still find its window after the run's last key has been written.
Dim Writer::ring_rows(int64_t window) {
  const Dim rows = max(min(asked_capacity_, window + graph.symbol({kChunkSetting, {0, context_}})), tokens_);
  graph.require(
      {min(capacity_, tokens_ + window), rows, false, "the tokens of a run must fit beside a sliding window"});
  return rows;
}

Tensor Writer::append(const std::string& name, Tensor rows, int64_t window) {
  Tensor cache = rows;
  if (has_cache_) {
    const auto [table, count] = window > 0 ? slots() : pages();
    const Shape pool = rows.shape().with(0, count).with(2, window > 0 ? ring_rows(window) : kPageTokens);
    const Tensor state = graph.state(name, {cache_type_, pool});
    cache = paged(update_pages(state, table, cast(rows, cache_type_), position_, {2, window > 0}), table, 2);
  }
  const Shape& shape = cache.shape();
  return reshape(cache, {shape[0], shape[1], 1, shape[2], shape[3]});
}

void Writer::remember(const std::string& cache, AttentionInput which, Tensor rows, int64_t window) {
  graph.source = cache;
  Cache& kept = caches_[cache];
  (which == kKeys ? kept.keys : kept.values) = append(cache + (which == kKeys ? ".keys" : ".values"), rows, window);
  kept.window = window;
}

Tensor Writer::attend(const std::string& cache, Tensor queries, const AttentionAttrs& attrs, Tensor sinks) {
  const auto& [keys, values, window] = caches_.at(cache);
  const Dim rows = keys.shape()[-2];
  // Of earlier runs' keys, attention is given only those that the first query sees.
  const bool is_ring = has_cache_ && window > 0;
  const Tensor earlier = is_ring ? minimum(position_, extent(graph, window - 1)) : position_;
  const Tensor first = is_ring ? position_ - earlier : Tensor();
  const Tensor kv_start = is_ring ? make(OpKind::Rem, {first, extent(graph, rows)}) : Tensor();

  // Spelled so that only scalars are read to make the mask.
  const Shape scores = {queries.shape()[2], rows};
  const Tensor before = scores[0] == tokens_ ? earlier : earlier + extent(graph, tokens_ - scores[0]);
  const Tensor ahead = iota(graph, scores, 1) - iota(graph, scores, 0) - by_sequence(before, keys.rank());
  Tensor is_seen = ahead < like(ahead, 1);
  if (window > 0) is_seen = is_seen & (like(ahead, static_cast<double>(-window)) < ahead);
  const Tensor mask = select(is_seen, like(queries, 0), like(queries, -HUGE_VAL));

  const Shape &shape = queries.shape(), heads = {keys.shape()[1], shape[1] / keys.shape()[1]};
  const Tensor grouped = reshape(queries, {shape[0], heads[0], heads[1], shape[2], shape[3]});
  if (sinks) sinks = reshape(sinks, heads.append({1, 1}));
  const Tensor result =
      attention({grouped, keys, values, mask, earlier + extent(graph, tokens_), kv_start, sinks}, attrs);
  return reshape(result, shape.with(-1, values.shape()[-1]));
}

Tensor Writer::attend(const std::string& cache, Tensor queries, Tensor keys, Tensor values) {
  remember(cache, kKeys, keys);
  remember(cache, kValues, values);
  return attend(cache, queries, {.scale = 1 / std::sqrt(queries.shape()[3].offset())});
}

Tensor Writer::carry(OpKind op, std::vector<Tensor> inputs, const std::string& name, const Shape& state) {
  const Pool pool = has_cache_ ? slots() : Pool{{}, batch_};
  inputs.insert(inputs.end(), {graph.state(name, {DType::F32, state.with(0, pool.count)}), position_});
  if (pool.table) inputs.push_back(pool.table);
  return make(op, inputs);
}

Tensor Writer::causal_conv(const std::string& history, Tensor x, Tensor weights) {
  return carry(OpKind::CausalConv, {x, weights}, history, x.shape().with(1, weights.shape()[0] - 1));
}

Tensor Writer::delta_rule(const std::string& memory, const std::vector<Tensor>& inputs) {
  const Shape shape = inputs[DeltaRuleInputs::kValues].shape().with(-2, inputs[DeltaRuleInputs::kKeys].shape()[-1]);
  return carry(OpKind::DeltaRule, inputs, memory, shape);
}

Tensor Writer::is_decode_step(int rank) {
  return by_sequence((like(position_, 0) < position_) & (extent(graph, tokens_) < like(position_, 2)), rank);
}

Tensor Writer::wanted_positions(Tensor x) const { return last_tokens(x, 1, tokens_ - skipped_); }

Graph Writer::finish(Tensor logits, const Blobs& sidecars) {
  graph.output("logits", logits);
  graph.sidecars = sidecars;
  graph.remove_dead_nodes();
  return std::move(graph);
}

}  // namespace rlxc::decoder
