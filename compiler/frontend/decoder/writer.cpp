#include "compiler/frontend/decoder/writer.h"

#include <algorithm>
#include <cmath>

#include "compiler/graph/build.h"
#include "compiler/graph/index_checks.h"
#include "runtime/executable/decoder_interface.h"

namespace rlxc::decoder {
namespace {

Range range_of(const Options& options, const std::string& name, int64_t most) {
  const Range asked = options.ranges.contains(name) ? options.ranges.at(name) : Range{1, most};
  if (asked.min > most || asked.max < 1) throw Error("{} must lie in 1..{}", name, most).fix("change that --dim");
  return {std::max<int64_t>(asked.min, 1), std::min(asked.max, most)};
}

const QuantizedFormat& format_to_encode(const std::string& name, const Checkpoint& checkpoint) {
  const QuantizedFormat* format = find_quantized_format(name);
  if (!format || !format->encode) throw Error("rlxc cannot quantize to {}", quote(name)).fix("use q8_0 or q4_0");
  if (std::ranges::any_of(checkpoint.tensors, [](const auto& entry) { return entry.second.format; })) {
    throw Error("it is quantized already").fix("leave out --quantize, or start from floats");
  }
  return *format;
}

// f16 ends at 65504, so it serves only a model that is in f16 itself. bf16 has the range of f32.
DType narrow_cache_type(const Checkpoint& checkpoint, int64_t context, bool will_be_quantized) {
  std::set<DType> types;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    // Files of any type keep vectors, and the table of positions, in f32.
    const bool is_always_wide = tensor.shape.size() != 2 || tensor.shape[0] == context;
    if (tensor.weight.array.dtype != DType::F32 || !is_always_wide) types.insert(tensor.weight.array.dtype);
  }
  if (types == std::set{DType::F16}) return DType::F16;
  types.erase(DType::F32);
  return types.empty() && !will_be_quantized ? DType::F32 : DType::BF16;
}

// Moves the first rows of a head's pairs ahead of the second ones.
Tensor unpair(Tensor rows, int64_t head_size) {
  if (head_size == 0) return rows;
  const Dim heads = rows.shape()[0] / head_size;
  const Tensor pairs = reshape(rows, {heads, head_size / 2, 2, rows.shape().drop_front(1).elements()});
  return reshape(transpose(pairs, {0, 2, 1, 3}), rows.shape());
}

}  // namespace

Writer::Writer(const Checkpoint& checkpoint, int64_t context, const Options& options)
    : checkpoint_(checkpoint), context_(context), has_cache_(options.has_cache) {
  for (const auto& [name, range] : options.ranges) {
    if (name != "batch" && name != "tokens")
      throw Error("the model has no symbolic extent '{}'", name).fix("use batch or tokens");
  }
  if (!options.quantize.empty()) quantize_ = &format_to_encode(options.quantize, checkpoint);
  if (!options.keeps_f32) cache_type_ = narrow_cache_type(checkpoint, context, quantize_ != nullptr);

  const Dim batch = graph.symbol({"batch", range_of(options, "batch", INT32_MAX)});
  tokens_ = graph.symbol({"tokens", range_of(options, "tokens", context)});
  const Range positions = {0, has_cache_ ? context : 0};
  capacity_ = max(graph.symbol({kCapacitySetting, positions}), tokens_);
  skipped_ = min(graph.symbol({kSkippedSetting, positions}), tokens_);
  ids_ = graph.input(kTokenInput, {DType::I64, {batch, tokens_}});
  position_ = has_cache_ ? graph.setting(kPositionSetting) : extent(graph, 0);
  // The cache is no longer than the context, so this keeps positions within their tables too.
  if (has_cache_) require_indices(position_, {capacity_ - tokens_ + 1});
}

const StoredTensor& Writer::take(const std::string& name, const Ints& shape) {
  used_.insert(name);
  graph.source = name.substr(0, name.rfind('.'));
  return checkpoint_.at(name, shape);
}

Tensor Writer::vector(const std::string& name, int64_t size, MatrixForm form) {
  const StoredTensor& stored = take(name, {size});
  const Tensor values = graph.weight(name, stored.weight);
  return unpair(stored.format ? dequantize(*stored.format, values, {size}) : widen(values), form.paired_head_size);
}

Tensor Writer::matrix(const std::string& name, int64_t in, int64_t out, MatrixForm form) {
  StoredTensor stored = take(name, form.is_transposed ? Ints{in, out} : Ints{out, in});
  if (quantize_ && !stored.format && in % quantize_->block_elements == 0) try {
      const std::optional<int> split_axis = stored.weight.split_axis;
      stored = quantize_matrix(stored.weight.array, std::exchange(form.is_transposed, false), *quantize_);
      stored.weight.split_axis = split_axis;
    } catch (const Error& error) {
      throw error.within("cannot quantize '{}'", name);
    }
  const Tensor rows = unpair(graph.weight(name, stored.weight), form.paired_head_size);
  if (form.is_transposed) return rows;
  return transpose(stored.format ? dequantize(*stored.format, rows, {out, in}) : rows, {1, 0});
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

Tensor Writer::positions() { return iota(graph, {tokens_}, 0) + position_; }

Tensor Writer::embed_positions(const std::string& name, int64_t hidden_size) {
  const StoredTensor& stored = take(name, {context_, hidden_size});
  const Tensor table = graph.weight(name, stored.weight);
  const Tensor values = stored.format ? dequantize(*stored.format, table, {context_, hidden_size}) : table;
  return broadcast(widen(gather(values, positions(), 0)), ids_.shape().append({hidden_size}));
}

Writer::Rotation Writer::rotation(const Rope& rope) {
  for (const auto& [known, made] : rotations_) {
    if (known == rope) return made;
  }
  graph.source = rotations_.empty() ? "rope" : fmt::format("rope{}", rotations_.size());
  const std::vector<float> frequencies = rope.frequencies();
  const Array twice = Array::zeros(DType::F32, {2 * std::ssize(frequencies)});
  for (int64_t i = 0; i < twice.size(); ++i) twice.set(i, {.real = frequencies[i % frequencies.size()]});
  const Tensor angles = reshape(cast(positions(), DType::F32), {tokens_, 1}) *
                        graph.weight(graph.source + ".frequencies", {.array = twice, .is_table = true});
  return rotations_.emplace_back(rope, Rotation{make(OpKind::Cos, {angles}), make(OpKind::Sin, {angles})}).second;
}

Tensor Writer::split_heads(Tensor x, int64_t heads) {
  return move_axis(reshape(x, x.shape().with(-1, heads).append({x.shape()[-1] / heads})), 2, 1);
}

Tensor Writer::join_heads(Tensor x) {
  const Shape& shape = x.shape();
  return reshape(move_axis(x, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

// Returns the whole cache, with an axis along which the queries that share it broadcast.
Tensor Writer::append(const std::string& name, Tensor rows) {
  const Shape shape = rows.shape().with(2, capacity_);
  Tensor cache = rows;
  if (has_cache_) {
    const Tensor state = graph.state(name, {cache_type_, shape});
    cache = update(state, cast(rows, cache_type_), position_, 2);
  }
  return reshape(cache, {shape[0], shape[1], 1, shape[2], shape[3]});
}

Tensor Writer::attend(const std::string& cache, Tensor queries, Tensor keys, Tensor values, int64_t window) {
  graph.source = cache;
  // Spelled so that only scalars are read to make the mask.
  const Shape scores = {tokens_, capacity_};
  const Tensor ahead = iota(graph, scores, 1) - iota(graph, scores, 0) - position_;
  Tensor is_seen = ahead < like(ahead, 1);
  if (window > 0) is_seen = is_seen & (like(ahead, static_cast<double>(-window)) < ahead);
  const Tensor mask = select(is_seen, like(queries, 0), like(queries, -HUGE_VAL));

  const Shape& shape = queries.shape();
  const Tensor grouped = reshape(queries, {shape[0], keys.shape()[1], shape[1] / keys.shape()[1], shape[2], shape[3]});
  const Tensor key_cache = append(cache + ".keys", keys), value_cache = append(cache + ".values", values);
  const Tensor result = attention({grouped, key_cache, value_cache, mask, position_ + extent(graph, tokens_)},
                                  {.scale = 1 / std::sqrt(static_cast<double>(shape[3].offset()))});
  return reshape(result, shape.with(-1, values.shape()[-1]));
}

Tensor Writer::is_decode_step() {
  return (like(position_, 0) < position_) & (extent(graph, tokens_) < like(position_, 2));
}

Tensor Writer::wanted_positions(Tensor x) const { return slice(x, 1, skipped_, tokens_ - skipped_); }

Graph Writer::finish(Tensor logits, const Blobs& sidecars) {
  graph.output("logits", logits);
  graph.sidecars = sidecars;
  graph.remove_dead_nodes();
  return std::move(graph);
}

void Writer::refuse_unused_tensors() const {
  for (const auto& [name, tensor] : checkpoint_.tensors) {
    if (used_.contains(name)) continue;
    throw Error("the tensor {} has no place in the model that its settings describe", quote(name))
        .fix("use the weights and the settings of one model, of a family that rlxc implements");
  }
}

}  // namespace rlxc::decoder
