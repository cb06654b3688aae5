#pragma once

#include <map>
#include <string>

#include "runtime/base/blob.h"
#include "runtime/base/shape.h"

namespace rlxc {

// A dense row-major tensor in host memory.
struct Array {
  DType dtype = DType::F32;
  Ints shape;
  Blob data;

  static Array zeros(DType dtype, const Ints& shape) {
    return {dtype, shape, Blob::allocate(TensorType{dtype, Shape::of(shape)}.bytes().offset())};
  }

  TensorType type() const { return {dtype, Shape::of(shape)}; }
  int64_t size() const { return static_cast<int64_t>(data.size()) / size_of(dtype); }
  Scalar get(int64_t position) const { return Scalar::load(dtype, data.data() + position * size_of(dtype)); }
  void set(int64_t position, Scalar value) const { value.store(dtype, data.data() + position * size_of(dtype)); }
};

using Arrays = std::map<std::string, Array, std::less<>>;

}  // namespace rlxc
