#include "compiler/frontend/decoder/checkpoint.h"

#include <cmath>
#include <cstring>

#include "runtime/base/thread_pool.h"

namespace rlxc::decoder {
namespace {

// What each pattern of 16 bits means.
std::vector<float> half_values(DType dtype) {
  std::vector<float> values(1 << 16);
  for (uint32_t bits = 0; bits < values.size(); ++bits) {
    values[bits] = static_cast<float>(Scalar::load(dtype, reinterpret_cast<const std::byte*>(&bits)).real);
  }
  return values;
}

float float_at(const Array& array, int64_t position) {
  static const std::vector<float> f16 = half_values(DType::F16), bf16 = half_values(DType::BF16);
  float single = 0;
  uint16_t half = 0;
  if (array.dtype == DType::F32) return std::memcpy(&single, array.data.data() + 4 * position, 4), single;
  std::memcpy(&half, array.data.data() + 2 * position, 2);
  return (array.dtype == DType::F16 ? f16 : bf16)[half];
}

}  // namespace

void Checkpoint::add(const std::string& name, const Ints& shape, DType dtype, const QuantizedFormat* format,
                     const Blob& file, const std::string& path, uint64_t offset) try {
  Array array{format ? DType::U8 : dtype, shape, {}};
  if (format && (shape.empty() || shape.back() % format->block_elements != 0)) {
    throw Error("the rows of {} are not whole {} blocks", Shape::of(shape), format->name)
        .fix("quantize the model again");
  }
  if (format) array.shape.back() = (Dim(shape.back() / format->block_elements) * format->block_bytes).offset();
  array.data = file.slice(offset, array.type().bytes().offset());
  files.try_emplace(path, file);
  if (!tensors.emplace(name, StoredTensor{shape, format, {array, path, offset}}).second) {
    throw Error("it is stored twice").fix("export the model again");
  }
} catch (const Error& error) {
  throw error.within("tensor {}", quote(name));
}

const StoredTensor& Checkpoint::at(const std::string& name) const {
  if (!has(name)) throw Error("the tensor '{}' is missing", name).fix("download or export the whole model again");
  return tensors.at(name);
}

const StoredTensor& Checkpoint::at(const std::string& name, const Ints& shape) const {
  if (at(name).shape == shape) return at(name);
  throw Error("the tensor '{}' is {}, but the model's settings make it {}", name, Shape::of(at(name).shape),
              Shape::of(shape))
      .fix("use the weights and the settings of one model");
}

void Checkpoint::tie(const std::string& embedding, const std::string& head) {
  if (!has(head)) return;
  const auto stored = tensors.extract(head);
  const StoredTensor& kept = tensors.try_emplace(embedding, stored.mapped()).first->second;
  if (kept.weight.array.data.view() == stored.mapped().weight.array.data.view()) return;
  throw Error("the model says that its embeddings are tied, but '{}' differs from '{}'", head, embedding)
      .fix("set tie_word_embeddings to false, or remove '{}'", head);
}

void Checkpoint::split_rows(const std::string& name, const std::vector<std::pair<std::string, int64_t>>& parts,
                            int64_t columns) {
  if (!has(name)) return;
  int64_t rows = 0;
  for (const auto& [part, count] : parts) rows += count;
  const StoredTensor whole = at(name, {rows, columns});
  tensors.erase(name);
  for (int64_t first = 0; const auto& [part, count] : parts) {
    StoredTensor tensor = whole;
    tensor.shape[0] = count;
    tensor.weight = rows_of(whole.weight, std::exchange(first, first + count), count);
    if (!tensors.emplace(part, std::move(tensor)).second) {
      throw Error("the tensor '{}' is stored by itself and within '{}'", part, name).fix("export the model again");
    }
  }
}

void Checkpoint::make_row(const std::string& name) {
  if (!has(name) || at(name).shape.size() != 1) return;
  for (Ints* shape : {&tensors[name].shape, &tensors[name].weight.array.shape}) shape->insert(shape->begin(), 1);
}

void Checkpoint::drop(std::string_view prefix) {
  std::erase_if(tensors, [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

Weight rows_of(const Weight& whole, int64_t first, int64_t count) {
  const Array& array = whole.array;
  const uint64_t row = array.data.size() / array.shape[0];
  Weight rows{{array.dtype, array.shape, array.data.slice(first * row, count * row)}, whole.file};
  rows.array.shape[0] = count;
  rows.offset = whole.offset + first * row;
  return rows;
}

StoredTensor stack_tensors(int64_t count, const std::function<StoredTensor(int64_t)>& tensor) {
  const auto stacked = [=](Ints shape) {
    shape.insert(shape.begin(), count);
    return shape;
  };
  StoredTensor stack;
  for (int64_t i = 0; i < count; ++i) {
    const StoredTensor own = tensor(i);
    const Array& array = own.weight.array;
    if (i == 0) stack = {stacked(own.shape), own.format, {Array::zeros(array.dtype, stacked(array.shape))}};
    if (own.format != stack.format || array.dtype != stack.weight.array.dtype || stacked(own.shape) != stack.shape) {
      throw Error("expert {} of a layer is not stored as its first is", i)
          .fix("quantize all of a layer's experts alike");
    }
    std::memcpy(stack.weight.array.data.data() + i * array.data.size(), array.data.data(), array.data.size());
  }
  return stack;
}

const QuantizedFormat& format_to_encode(const std::string& name) {
  const QuantizedFormat* format = find_quantized_format(name);
  if (!format || !format->encode) throw Error("rlxc cannot quantize to {}", quote(name)).fix("use q8_0 or q4_0");
  return *format;
}

StoredTensor quantize_matrix(const Array& matrix, bool is_transposed, const QuantizedFormat& format) {
  const int64_t rows = matrix.shape[is_transposed], columns = matrix.shape[!is_transposed];
  const int64_t blocks = columns / format.block_elements;
  const Array bytes = Array::zeros(DType::U8, {rows, blocks * format.block_bytes});
  in_parallel(rows, [&](int64_t row) {
    std::vector<float> values(columns);
    for (int64_t i = 0; i < columns; ++i) {
      values[i] = float_at(matrix, is_transposed ? i * rows + row : row * columns + i);
      if (!std::isfinite(values[i])) throw Error("it holds {}", values[i]).fix("leave out --quantize");
    }
    for (int64_t block = 0; block < blocks; ++block) {
      format.encode(std::span(values).subspan(block * format.block_elements, format.block_elements),
                    bytes.data.data() + (row * blocks + block) * format.block_bytes);
    }
  });
  return {{rows, columns}, &format, {bytes}};
}

}  // namespace rlxc::decoder
