#include "python/native/tensors.h"

#include <algorithm>
#include <bit>

namespace rlxc::python {
namespace {

using namespace nb::literals;
using Code = nb::dlpack::dtype_code;

constexpr size_t kLongCopyBytes = size_t{1} << 20;  // Worth giving up the GIL for.

// In the order of DType.
constexpr auto kNumpyNames = std::to_array({"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32",
                                            "uint64", "float16", "bfloat16", "float32", "float64"});

// Imported on first use, so that the command line does without it. The references are never dropped.
struct Numpy {
  nb::handle module, ndarray, empty;
  std::array<nb::handle, kNumpyNames.size()> dtypes;
};

// The GIL guards it. A static's own lock could deadlock with an import, which lets go of the GIL.
Numpy& numpy() {
  static constinit Numpy cached;
  if (!cached.module.is_valid()) {
    const nb::handle module = nb::module_::import_("numpy").release();
    cached = {module, module.attr("ndarray"), module.attr("empty")};
  }
  return cached;
}

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  const Code code = dtype == DType::Bool   ? Code::Bool
                    : dtype == DType::BF16 ? Code::Bfloat
                    : is_float(dtype)      ? Code::Float
                    : is_signed(dtype)     ? Code::Int
                                           : Code::UInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

template <class Predicate>
std::optional<DType> find_dtype(Predicate matches) {
  for (size_t i = 0; i < kNumpyNames.size(); ++i) {
    if (matches(i)) return static_cast<DType>(i);
  }
  return {};
}

InputError unsupported_dtype(const std::string& name) {
  return InputError(Error("its element type, {}, is not supported", name)
                        .fix("use bool, 8- to 64-bit integers or 16- to 64-bit floats, in this machine's byte order"));
}

// No format is asked for, since bfloat16 has none.
struct Buffer : Py_buffer {
  Buffer(nb::handle array, int flags) : Py_buffer() {
    if (PyObject_GetBuffer(array.ptr(), this, flags) != 0) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }
};

View view_of_numpy(nb::handle array, bool writes = false) {
  const DType dtype = dtype_from_numpy(array.attr("dtype"));
  const Buffer buffer(array, PyBUF_STRIDES | (writes ? PyBUF_WRITABLE : 0));
  return {.dtype = dtype,
          .shape = Ints(buffer.shape, buffer.shape + buffer.ndim),
          .strides = Ints(buffer.strides, buffer.strides + buffer.ndim),
          .data = static_cast<std::byte*>(buffer.buf),
          .array = nb::borrow(array)};
}

nb::object export_capsule(nb::handle tensor, nb::handle stream) try {
  return tensor.attr("__dlpack__")("stream"_a = stream, "max_version"_a = nb::make_tuple(1, 0));
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_TypeError)) throw;
  return tensor.attr("__dlpack__")("stream"_a = stream);  // It predates DLPack 1.0.
}

View view_of_dlpack(nb::handle tensor, uint64_t stream, bool writes = false) {
  const int device = nb::cast<int>(nb::int_(tensor.attr("__dlpack_device__")()[0]));
  const bool is_on_cuda = device == nb::device::cuda::value || device == nb::device::cuda_managed::value;
  if (!is_on_cuda && device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    throw InputError(Error("it is on DLPack's device type {}", device).fix("move it to the host or a CUDA device"));
  }
  // PyTorch exports nothing that records gradients.
  const nb::object plain = nb::hasattr(tensor, "requires_grad") ? tensor.attr("detach")() : nb::borrow(tensor);
  View view;
  const nb::object capsule = export_capsule(plain, is_on_cuda ? nb::cast(std::max(stream, kLegacyStream)) : nb::none());
  if (nb::ndarray<> writable; writes && nb::try_cast(capsule, writable, false)) {
    view.capsule = nb::ndarray<nb::ro>(writable);
  } else if (writes || !nb::try_cast(capsule, view.capsule)) {
    throw InputError(Error("its __dlpack__ gave no {}tensor", writes ? "writable " : "").fix("pass a NumPy array"));
  }
  const nb::dlpack::dtype given = view.capsule.dtype();
  const auto dtype = find_dtype([&](size_t i) { return dlpack_dtype(static_cast<DType>(i)) == given; });
  if (!dtype) throw unsupported_dtype(fmt::format("DLPack's code {} of {} bits", given.code, given.bits));
  view.dtype = *dtype;
  for (size_t axis = 0; axis < view.capsule.ndim(); ++axis) {
    view.shape.push_back(static_cast<int64_t>(view.capsule.shape(axis)));
    view.strides.push_back(view.capsule.stride(axis) * size_of(view.dtype));
  }
  view.data = static_cast<std::byte*>(const_cast<void*>(view.capsule.data()));
  if (is_on_cuda) view.cuda_ordinal = view.capsule.device_id();
  return view;
}

// Copies the part that starts at `from` and spans `axis` onwards. Returns the end of what it wrote.
std::byte* copy_strided(const View& view, size_t axis, const std::byte* from, std::byte* to) {
  const int64_t count = view.shape[axis], stride = view.strides[axis], width = size_of(view.dtype);
  const bool is_last = axis + 1 == view.shape.size();
  if (is_last && stride == width) return std::copy_n(from, count * width, to);
  for (int64_t i = 0; i < count; ++i) {
    to = is_last ? std::copy_n(from + i * stride, width, to) : copy_strided(view, axis + 1, from + i * stride, to);
  }
  return to;
}

template <class Owner>
nb::capsule holding(Owner owner) {
  return {new Owner(std::move(owner)), [](void* held) noexcept { delete static_cast<Owner*>(held); }};
}

// What a NumPy array that rlxc has lent refers to.
struct Loan {
  Blob bytes;

  static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const Blob& lent = nb::inst_ptr<Loan>(self)->bytes;
    return PyBuffer_FillInfo(view, self, lent.data(), std::ssize(lent), 0, flags);
  }
};

}  // namespace

View View::of(nb::handle value, DType plain_dtype, uint64_t stream) try {
  if (value.type().is(numpy().ndarray) || nb::isinstance(value, numpy().ndarray)) return view_of_numpy(value);
  if (nb::hasattr(value, "__dlpack__")) return view_of_dlpack(value, stream);
  const nb::object asarray = numpy().module.attr("asarray");
  if (nb::hasattr(value, "__array__")) return view_of_numpy(asarray(value));
  if (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()) || PyNumber_Check(value.ptr())) {
    return view_of_numpy(asarray(value, numpy_dtype(plain_dtype)));
  }
  throw InputError(Error("it is a {}, not a tensor", nb::inst_name(value).c_str())
                       .fix("pass a NumPy array, or a tensor that has __dlpack__"));
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  throw InputError(Error("it cannot be read: {}", text_of(error.value())).fix("pass a NumPy array"));
}

View View::to_write(nb::handle value, uint64_t stream) try {
  const bool is_numpy = nb::isinstance(value, numpy().ndarray);
  if (!is_numpy && !nb::hasattr(value, "__dlpack__")) {
    throw InputError(Error("it is a {}, not a tensor", nb::inst_name(value).c_str())
                         .fix("pass a NumPy array, or a tensor that has __dlpack__"));
  }
  View view = is_numpy ? view_of_numpy(value, true) : view_of_dlpack(value, stream, true);
  if (!view.is_dense()) throw InputError(Error("it is not contiguous").fix("pass a dense, row-major tensor"));
  return view;
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  throw InputError(Error("it cannot be written: {}", text_of(error.value())).fix("pass a writable NumPy array"));
}

int64_t View::bytes() const {
  int64_t total = size_of(dtype);
  for (const int64_t extent : shape) total *= extent;
  return total;
}

bool View::is_dense() const {
  int64_t expected = size_of(dtype);
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return bytes() == 0;
  }
  return true;
}

Array View::on_host() const {
  if (is_dense()) return {dtype, shape, Blob::borrow(data, bytes())};
  Array copy = Array::zeros(dtype, shape);
  copy_strided(*this, 0, data, copy.data.data());
  return copy;
}

DType dtype_from_numpy(nb::handle given) {
  if (const auto known = find_dtype([&](size_t i) { return given.is(numpy().dtypes[i]); })) return *known;
  const std::string name = text_of(given);
  const std::optional<DType> named = find_dtype([&](size_t i) { return name == kNumpyNames[i]; });
  if (!named) throw unsupported_dtype(name);
  numpy_dtype(*named);  // Next time, it is known.
  return *named;
}

nb::object numpy_dtype(DType dtype) {
  nb::handle& known = numpy().dtypes.at(static_cast<size_t>(dtype));
  if (!known.is_valid()) {
    const nb::handle home = dtype == DType::BF16 ? nb::module_::import_("ml_dtypes").release() : numpy().module;
    known = numpy().module.attr("dtype")(home.attr(kNumpyNames.at(static_cast<size_t>(dtype)))).release();
  }
  return nb::borrow(known);
}

nb::object fill_numpy(const Array& like, const std::function<void(std::byte*)>& fill) {
  nb::object result = numpy().empty(like.shape, numpy_dtype(like.dtype));
  const Buffer buffer(result, PyBUF_WRITABLE);
  std::optional<WithoutGil> unlocked;
  if (like.data.size() >= kLongCopyBytes) unlocked.emplace();
  fill(static_cast<std::byte*>(buffer.buf));
  return result;
}

nb::object copy_to_numpy(const Array& array) {
  return fill_numpy(array, [&](std::byte* to) { std::copy_n(array.data.data(), array.data.size(), to); });
}

nb::object share_with_numpy(const Array& array) {
  nb::ndarray<nb::numpy, const uint8_t> bytes(array.data.data(), {array.data.size()}, holding(array.data));
  return bytes.cast().attr("view")(numpy_dtype(array.dtype)).attr("reshape")(array.shape);
}

nb::object lend_to_numpy(const Array& array) {
  return numpy().ndarray(array.shape, numpy_dtype(array.dtype), Loan{array.data});
}

nb::object share_on_cuda(DType dtype, const Ints& shape, uint64_t address, int ordinal, std::shared_ptr<void> owner) {
  const std::vector<size_t> extents(shape.begin(), shape.end());
  return nb::ndarray<nb::array_api>(std::bit_cast<void*>(address), extents.size(), extents.data(),
                                    holding(std::move(owner)), nullptr, dlpack_dtype(dtype), nb::device::cuda::value,
                                    ordinal)
      .cast();
}

void bind_tensors(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots = {{{Py_bf_getbuffer, reinterpret_cast<void*>(Loan::get_buffer)}, {}}};
  const nb::class_<Loan> loan(module, "_Loan", nb::type_slots(slots.data()));
}

}  // namespace rlxc::python
