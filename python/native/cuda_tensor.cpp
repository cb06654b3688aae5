#include "python/native/cuda_tensor.h"

#include <algorithm>

#include "backends/cuda/device/cuda_device.h"
#include "backends/registry/devices.h"

namespace rlxc::python {
namespace {

// The GIL guards them. They are never closed, since the driver may be gone by the time that statics are destroyed.
const Device& cuda_device(int ordinal) {
  static auto& devices = *new std::map<int, std::unique_ptr<Device>>;
  if (!devices.contains(ordinal)) devices.emplace(ordinal, open_device("cuda", ordinal));
  return *devices.at(ordinal);
}

int64_t bytes_of(DType dtype, const Ints& shape) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    throw InputError(Error("[{}] is not a shape", join(shape)).fix("give no negative extent"));
  }
  return TensorType{dtype, Shape::of(shape)}.bytes().offset();
}

CudaTensor empty_tensor(DType dtype, const Ints& shape, int ordinal) {
  return {dtype, shape, ordinal, cuda_device(ordinal).allocate_regions({bytes_of(dtype, shape)}, Place::Device)[0]};
}

void await_writers(const CudaTensor& tensor, const Device& device) {
  if (tensor.stream) await_stream(device, *tensor.stream);
  await_stream(device);
}

View host_view(nb::handle array, DType plain_dtype = DType::F32) {
  View view = View::of(array, plain_dtype);
  if (view.cuda_ordinal) throw InputError(Error("the array is on a CUDA device").fix("pass a NumPy array"));
  return view;
}

void write_tensor(const CudaTensor& tensor, const View& view) {
  if (view.dtype != tensor.dtype || view.shape != tensor.shape) {
    throw InputError(Error("the tensor is {}[{}], and the array is {}[{}]", tensor.dtype, join(tensor.shape),
                           view.dtype, join(view.shape))
                         .fix("give it an array of its own type and shape"));
  }
  const Device& device = cuda_device(tensor.ordinal);
  const WithoutGil unlocked;
  await_writers(tensor, device);
  device.write({tensor.memory}, {view.on_host().data});
}

nb::object read_tensor(const CudaTensor& tensor) {
  const Device& device = cuda_device(tensor.ordinal);
  Array array{tensor.dtype, tensor.shape, {}};
  {
    const WithoutGil unlocked;
    await_writers(tensor, device);
    array.data = device.read(tensor.memory);
  }
  return copy_to_numpy(array);
}

// DLPack has the maker order its work before the taker's stream. That is the legacy one by default, and -1 asks for
// none.
nb::object export_tensor(const CudaTensor& tensor, const nb::kwargs& options) {
  const int64_t taker = nb::cast<std::optional<int64_t>>(options.get("stream", nb::none())).value_or(kLegacyStream);
  if (tensor.stream && taker != -1 && static_cast<uint64_t>(taker) != std::max(*tensor.stream, kLegacyStream)) {
    const Device& device = cuda_device(tensor.ordinal);
    const WithoutGil unlocked;
    await_stream(device, *tensor.stream);
  }
  return share_on_cuda(tensor.dtype, tensor.shape, tensor.memory.address(), tensor.ordinal, tensor.memory.memory)
      .attr("__dlpack__")(**options);
}

}  // namespace

void bind_cuda_tensor(nb::module_& module) {
  nb::class_<CudaTensor>(module, "CudaTensor")
      .def_static("empty", [](const Ints& shape, nb::handle dtype,
                              int ordinal) { return empty_tensor(dtype_from_numpy(dtype), shape, ordinal); })
      .def_static("upload",
                  [](nb::handle array, int ordinal) {
                    const View view = host_view(array);
                    CudaTensor tensor = empty_tensor(view.dtype, view.shape, ordinal);
                    write_tensor(tensor, view);
                    return tensor;
                  })
      .def_static("wrap",
                  [](uint64_t address, const Ints& shape, nb::handle given, int ordinal) {
                    const DType dtype = dtype_from_numpy(given);
                    return CudaTensor{dtype, shape, ordinal,
                                      cuda_device(ordinal).wrap(address, bytes_of(dtype, shape))};
                  })
      .def_prop_ro("shape", [](const CudaTensor& tensor) { return nb::tuple(nb::cast(tensor.shape)); })
      .def_prop_ro("dtype", [](const CudaTensor& tensor) { return numpy_dtype(tensor.dtype); })
      .def_ro("ordinal", &CudaTensor::ordinal)
      .def_prop_ro("address", [](const CudaTensor& tensor) { return tensor.memory.address(); })
      .def("numpy", read_tensor)
      .def("write",
           [](const CudaTensor& tensor, nb::handle array) { write_tensor(tensor, host_view(array, tensor.dtype)); })
      .def("__dlpack__", export_tensor)
      .def("__dlpack_device__",
           [](const CudaTensor& tensor) { return nb::make_tuple(nb::device::cuda::value, tensor.ordinal); });
}

}  // namespace rlxc::python
