#include "compiler/frontend/onnx/tensor_file.h"

#include "compiler/frontend/onnx/proto.h"

namespace rlxc::onnx {

Array parse_tensor_file(const Blob& file, const std::string& path) {
  const StoredTensor stored = TensorReader(file, path).read(file.view());
  if (!stored.narrow_type) return stored.weight.array;
  const int bits = stored.narrow_type->bits, per_byte = 8 / bits;
  const bool has_sign = is_signed(stored.narrow_type->carrier);
  const Array array = Array::zeros(has_sign ? DType::I8 : DType::U8, stored.shape);
  for (int64_t i = 0; i < array.size(); ++i) {
    const int64_t field = (stored.weight.array.get(i / per_byte).integer >> (i % per_byte * bits)) % (1 << bits);
    array.set(i, {.integer = has_sign && field >> (bits - 1) ? field - (1 << bits) : field});
  }
  return array;
}

}  // namespace rlxc::onnx
