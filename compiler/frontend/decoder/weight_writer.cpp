#include "compiler/frontend/decoder/weight_writer.h"

#include <algorithm>

#include "compiler/graph/build.h"

namespace rlxc::decoder {
namespace {

const QuantizedFormat& format_for(const Checkpoint& checkpoint, const std::string& name) {
  const QuantizedFormat& format = format_to_encode(name);
  if (std::ranges::any_of(checkpoint.tensors, [](const auto& entry) { return entry.second.format; })) {
    throw Error("it is quantized already").fix("leave out --quantize, or start from floats");
  }
  return format;
}

// Moves the first rows of a head's pairs ahead of the second ones.
Tensor unpair(Tensor rows, int64_t head_size) {
  if (head_size == 0) return rows;
  const Dim heads = rows.shape()[0] / head_size;
  const Tensor pairs = reshape(rows, {heads, head_size / 2, 2, rows.shape().drop_front(1).elements()});
  return reshape(transpose(pairs, {0, 2, 1, 3}), rows.shape());
}

}  // namespace

WeightWriter::WeightWriter(const Checkpoint& checkpoint, const std::string& quantize)
    : checkpoint_(checkpoint), quantize_(quantize.empty() ? nullptr : &format_for(checkpoint, quantize)) {}

const StoredTensor& WeightWriter::take(const std::string& name, const Ints& shape) {
  used_.insert(name);
  graph.source = name.substr(0, name.rfind('.'));
  return checkpoint_.at(name, shape);
}

Tensor WeightWriter::vector(const std::string& name, int64_t size, MatrixForm form) {
  const StoredTensor& stored = take(name, {size});
  const Tensor values = graph.weight(name, stored.weight);
  return unpair(stored.format ? dequantize(*stored.format, values, {size}) : widen(values), form.paired_head_size);
}

bool WeightWriter::quantizes(const StoredTensor& matrix, int64_t in) const {
  return quantize_ && !matrix.format && in % quantize_->block_elements == 0;
}

StoredTensor WeightWriter::quantized(const std::string& name, const StoredTensor& matrix, bool is_transposed) const
    try {
  StoredTensor bytes = quantize_matrix(matrix.weight.array, is_transposed, *quantize_);
  bytes.weight.split_axis = matrix.weight.split_axis;
  return bytes;
} catch (const Error& error) {
  throw error.within("cannot quantize '{}'", name);
}

Tensor WeightWriter::matrix(const std::string& name, int64_t in, int64_t out, MatrixForm form) {
  StoredTensor stored = take(name, form.is_transposed ? Ints{in, out} : Ints{out, in});
  if (!form.stays_floats && quantizes(stored, in))
    stored = quantized(name, stored, std::exchange(form.is_transposed, false));
  const Tensor rows = unpair(graph.weight(name, stored.weight), form.paired_head_size);
  if (form.is_transposed) return rows;
  return transpose(stored.format ? dequantize(*stored.format, rows, {out, in}) : rows, {1, 0});
}

Tensor WeightWriter::filters(const std::string& name, int64_t channels, int64_t taps) {
  const bool has_group_axis = checkpoint_.at(name).shape.size() == 3;
  const StoredTensor& stored = take(name, has_group_axis ? Ints{channels, 1, taps} : Ints{channels, taps});
  if (stored.format) throw Error("the tensor '{}' is quantized", name).fix("store it as floats");
  return transpose(reshape(widen(graph.weight(name, stored.weight)), {channels, taps}), {1, 0});
}

void WeightWriter::refuse_unused_tensors() const {
  for (const auto& [name, tensor] : checkpoint_.tensors) {
    if (used_.contains(name) || tensor.may_be_unused) continue;
    throw Error("the tensor {} has no place in the model that its settings describe", quote(name))
        .fix("use the weights and the settings of one model, of a family that rlxc implements");
  }
}

}  // namespace rlxc::decoder
