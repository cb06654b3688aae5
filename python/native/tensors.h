#pragma once

// Tensors on their way between Python and rlxc, as NumPy arrays or through DLPack.

#include <nanobind/ndarray.h>

#include "python/native/bindings.h"
#include "runtime/base/array.h"

namespace rlxc::python {

constexpr uint64_t kLegacyStream = 1;  // As DLPack numbers CUDA's default one.

// A caller's tensor, where it lies. It keeps that memory alive, and must be destroyed with the GIL held.
struct View {
  DType dtype = DType::F32;
  Ints shape, strides;  // In bytes.
  std::byte* data = nullptr;
  std::optional<int> cuda_ordinal;  // Absent on the host.
  nb::object array;
  nb::ndarray<nb::ro> capsule;

  // Python's own lists and numbers have no type, and take `plain_dtype`. Throws an InputError.
  // A CUDA tensor is ready for work on `stream`.
  static View of(nb::handle value, DType plain_dtype = DType::F32, uint64_t stream = kLegacyStream);
  static View to_write(nb::handle value, uint64_t stream);  // It must be dense, and not read-only.

  int64_t bytes() const;  // If it were dense.
  bool is_dense() const;
  Array on_host() const;  // Borrowed if it is dense, and otherwise a copy.
};

nb::object numpy_dtype(DType dtype);
DType dtype_from_numpy(nb::handle dtype);
nb::object copy_to_numpy(const Array& array);
// A new array of that type and shape, whose bytes `fill` writes.
nb::object fill_numpy(const Array& like, const std::function<void(std::byte*)>& fill);
nb::object share_with_numpy(const Array& array);  // Read-only.
nb::object lend_to_numpy(const Array& array);     // Writable.

// An object with `__dlpack__` for dense memory on a GPU. It holds `owner` for as long as anything refers to that.
nb::object share_on_cuda(DType dtype, const Ints& shape, uint64_t address, int ordinal, std::shared_ptr<void> owner);

}  // namespace rlxc::python
