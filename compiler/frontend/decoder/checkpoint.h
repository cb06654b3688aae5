#pragma once

#include "compiler/graph/quantized.h"

namespace rlxc::decoder {

constexpr int64_t kMostLayers = 4096;

struct StoredTensor {
  Ints shape;
  const QuantizedFormat* format = nullptr;
  Weight weight;  // Floats of that shape or, with a format, a row of bytes for each row of values.
  bool may_be_unused = false;
};

// After a linear's name: the i32 tensor that gives the input which each stored column meets, if they are out of order.
constexpr const char* kInputOrder = ".act_order.inputs";

// What a safetensors file has besides floats, each with the name of its type.
struct PackedTensor {
  std::string type;
  Weight weight;
};
using PackedTensors = std::map<std::string, PackedTensor>;

// A model's tensors, by the names in its files.
class Checkpoint {
 public:
  // It lies at `offset` in the file, as floats of `dtype` unless it has a format.
  void add(const std::string& name, const Ints& shape, DType dtype, const QuantizedFormat* format, const Blob& file,
           const std::string& path, uint64_t offset);

  bool has(std::string_view name) const { return tensors.contains(name); }
  const StoredTensor& at(const std::string& name) const;
  const StoredTensor& at(const std::string& name, const Ints& shape) const;

  // For a model that says that the two are one tensor. Throws if it holds two different ones.
  void tie(const std::string& embedding, const std::string& head);

  // Replaces a matrix, if it is there, by those that lie in it one below the other. Each has a name and so many rows.
  void split_rows(const std::string& name, const std::vector<std::pair<std::string, int64_t>>& parts, int64_t columns);
  void make_row(const std::string& name);  // A vector, if it is there, becomes a matrix of one row.
  void drop(std::string_view prefix);      // The tensors whose names start so.

  std::map<std::string, StoredTensor, std::less<>> tensors;
  Blobs files;  // By path.
};

Weight rows_of(const Weight& whole, int64_t first, int64_t count);  // They stay where they are.

// Copies tensors of one shape and format into one, along a new first axis. It asks for each once, in order.
StoredTensor stack_tensors(int64_t count, const std::function<StoredTensor(int64_t)>& tensor);

// A .safetensors file, or a folder with one or with an index of shards.
Checkpoint read_safetensors(const std::string& path);
struct Quantization;
Checkpoint read_safetensors(const std::string& path, const Quantization& quantization);

// A matrix of floats, in `format`. With `is_transposed`, its columns become the rows.
StoredTensor quantize_matrix(const Array& matrix, bool is_transposed, const QuantizedFormat& format);
const QuantizedFormat& format_to_encode(const std::string& name);

}  // namespace rlxc::decoder
