"""DLPack tensors on a CUDA device, which here is the PTX simulator."""

import contextlib
import ctypes
import gc
from ctypes import byref, c_int32, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest
import rlxc
from harness import ROOT, assert_close, normal, parse
from rlxc import _native

SIMULATOR = str(ROOT / "build/lib/ptxsim/libcuda.so.1")
CUDA = 2  # As DLPack numbers devices.
WEIGHT = normal(6, 4)
DENSE = parse(
    "g (float[n, 6] x, float[4] b) => (float[n, 4] y, float[n, 6] z) { p = MatMul(x, w) y = Add(p, b) z = Neg(x) }",
    w=WEIGHT,
)


class TensorHead(ctypes.Structure):
    _fields_ = (("data", c_uint64), ("device_type", c_int32), ("device_id", c_int32))

    @classmethod
    def of(cls, capsule):
        get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
        return cls.from_address(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))


class Gpu:
    """Another library in the same process, with the primary context."""

    def __init__(self):
        self.driver, context = ctypes.CDLL(SIMULATOR), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxPushCurrent_v2", context)

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0

    @contextlib.contextmanager
    def counting(self, *names):
        """Gives a dict, which at the end has the calls to those of these functions that were called."""
        before, calls = [self.driver.ptxsim_calls(name.encode()) for name in names], {}
        yield calls
        for name, count in zip(names, before, strict=True):
            if more := self.driver.ptxsim_calls(name.encode()) - count:
                calls[name] = more

    def new_stream(self):
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), 1)
        return stream.value

    def upload(self, array, view=lambda whole: whole, ordinal=0, stream=1):
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(max(array.nbytes, 1)))
        self.call("cuMemcpyHtoDAsync_v2", address, array.tobytes(), c_size_t(array.nbytes), None)
        return CudaTensor(view(array), address.value + view(array).ctypes.data - array.ctypes.data, ordinal, stream)

    def download(self, tensor, shape):
        assert tensor.__dlpack_device__() == (CUDA, 0)
        capsule, array = tensor.__dlpack__(stream=1), np.empty(shape, "f4")
        address = c_uint64(TensorHead.of(capsule).data)
        self.call("cuMemcpyDtoHAsync_v2", c_void_p(array.ctypes.data), address, c_size_t(array.nbytes), None)
        return array


class CudaTensor:
    """It has an array's type, shape and strides, and its own address."""

    def __init__(self, layout, address, ordinal, stream):
        self.layout, self.address, self.ordinal, self.stream = layout, address, ordinal, stream

    def __dlpack_device__(self):
        return CUDA, self.ordinal

    def __dlpack__(self, stream):
        assert stream == self.stream
        capsule = self.layout.__dlpack__()
        head = TensorHead.of(capsule)
        head.data, head.device_type, head.device_id = self.address, CUDA, self.ordinal
        return capsule


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setenv("RLXC_CUDA_DRIVER", SIMULATOR)
    return Gpu()


def test_host_tensors_give_host_results(gpu):
    model = rlxc.compile(DENSE)
    assert (model.target, rlxc.get_device(), rlxc.devices()[0].target) == ("cuda", "GPU", "cuda")
    first = model.run({"x": normal(3, 6), "b": normal(4)})
    model.run({"x": -normal(3, 6), "b": normal(4)})
    assert_close(first["y"], normal(3, 6) @ WEIGHT + normal(4))


def test_large_host_tensors_arrive_whole(gpu):
    model = rlxc.compile(parse("g (int64[n] x) => (int64[n] y) { y = Neg(x) }"), target="cuda")
    x = np.arange(530_000)
    assert np.array_equal(model.run({"x": x})["y"], -x)


def test_device_tensors_of_any_layout_give_results_that_stay_there_and_last(gpu):
    model, whole = rlxc.compile(DENSE, "cuda"), normal(12, 12)
    views = [
        lambda x: x.reshape(-1, 6)[3:8],
        lambda x: x[:6, :5].T,
        lambda x: x[6:, 1:6].T,
        lambda x: x[::-3, ::-2],
        lambda x: x[:0, :6],
    ]
    results = [model.run({"x": gpu.upload(whole, view), "b": normal(4)}) for view in views]
    del model
    gc.collect()
    for view, outputs in zip(views, results, strict=True):
        want = view(whole) @ WEIGHT + normal(4)
        assert_close(gpu.download(outputs["y"], want.shape), want)
        assert_close(gpu.download(outputs["z"], view(whole).shape), -view(whole))


def test_a_result_feeds_the_next_run(gpu):
    model, x = rlxc.compile(DENSE, "cuda"), gpu.upload(normal(3, 6))
    for _ in range(3):
        x = model.run({"x": x, "b": normal(4)})["z"]
    assert_close(gpu.download(x, (3, 6)), -normal(3, 6))


def test_tensors_that_do_not_fit_are_refused(gpu):
    for target, x, message in [
        ("cpu", gpu.upload(normal(3, 6)), "on CUDA device 0, and the model is on cpu"),
        ("cuda", gpu.upload(normal(3, 6), ordinal=1), "on CUDA device 1"),
        ("cuda", gpu.upload(normal(3, 5)), "extent of axis 1"),
    ]:
        with pytest.raises(rlxc.InputError, match=message):
            rlxc.compile(DENSE, target).run({"x": x, "b": normal(4)})


def test_providers_choose_the_gpu(gpu):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    session = rlxc.InferenceSession(DENSE.SerializeToString(), providers=providers)
    assert session.get_providers() == rlxc.get_available_providers() == ["CUDAExecutionProvider", providers[1]]
    assert_close(session.run(["z"], {"x": normal(3, 6), "b": normal(4)})[0], -normal(3, 6))
    session.set_providers(["CPUExecutionProvider"])
    assert session.providers == ["CPUExecutionProvider"]


def test_an_alternative_takes_and_gives_tensors_on_the_device(gpu):
    text = "g (float[n] x, float[m] y, float[1] b) => (float[] z) { z = Sum(x, y, b) }"
    model = rlxc.compile(parse(text, b=np.float32([1])), "cuda", fallback=False, cache=False)
    x, y, b = normal(1), normal(3), np.float32([5])
    feeds = {"x": gpu.upload(x), "y": gpu.upload(y)}
    assert_close(gpu.download(model.run(feeds)["z"], (3,)), x + y + 1)
    assert_close(gpu.download(model.run(feeds | {"b": gpu.upload(b)})["z"], (3,)), x + y + b)


COPIES = ("cuMemcpyDtoDAsync_v2", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2")
CAPTURES = ("cuStreamBeginCapture_v2", "cuGraphInstantiateWithFlags", "cuLaunchKernel", "cuLaunchKernelEx")
WAITS = ("cuStreamSynchronize", "cuEventSynchronize")


def test_a_run_at_fresh_addresses_makes_no_copy_and_no_capture(gpu):
    model = rlxc.compile(DENSE, "cuda")
    for run in range(4):
        x, b, z = normal(3, 6) + run, normal(4) * run, gpu.upload(np.zeros((3, 6), "f4"))
        feeds = {"x": gpu.upload(x), "b": gpu.upload(b)}
        with gpu.counting(*COPIES, *CAPTURES, "cuGraphLaunch") as calls:
            y = model.run(feeds, out={"z": z})["y"]
        assert run == 0 or calls == {"cuGraphLaunch": 1}
        assert_close(y.numpy(), x @ WEIGHT + b)
        assert_close(gpu.download(z, (3, 6)), -x)


def test_runs_on_a_stream_neither_wait_nor_allocate(gpu):
    model, stream = rlxc.compile(DENSE, "cuda"), gpu.new_stream()
    x, b = gpu.upload(normal(3, 6), stream=stream), gpu.upload(normal(4), stream=stream)
    for run in range(5):
        with gpu.counting(*WAITS, "cuMemAlloc_v2", "cuMemFree_v2") as calls:
            x = model.run({"x": x, "b": b}, stream=stream)["z"]
        assert run < 2 or not calls
    with gpu.counting(*WAITS) as calls:
        assert_close(gpu.download(x, (3, 6)), -normal(3, 6))
    assert calls == {"cuStreamSynchronize": 1}  # Another stream takes it.
    transposed = gpu.upload(normal(6, 3), np.transpose, stream=stream)
    assert_close(model.run({"x": transposed, "b": b}, stream=stream)["z"].numpy(), -normal(6, 3).T)
    z = np.zeros((3, 6), "f4")
    assert model.run({"x": x, "b": b}, out={"z": z}, stream=stream)["z"] is z
    assert_close(z, normal(3, 6))
    with pytest.raises(rlxc.InputError, match="has no streams"):
        rlxc.compile(DENSE, "cpu").run({"x": normal(3, 6), "b": normal(4)}, stream=0)


def test_a_bad_index_in_a_queued_run_is_reported_later(gpu):
    model = rlxc.compile(parse("g (int64[2] i) => (float[2, 4] y) { y = Gather(w, i) }", w=WEIGHT), "cuda")
    good, bad = ({"i": gpu.upload(np.array([0, last]))} for last in (5, 6))
    for later in (model.synchronize, lambda: model.run(good, stream=0)):
        model.run(bad, stream=0)
        with pytest.raises(rlxc.InputError, match="holds 6 at position 1"):
            later()
    assert_close(model.run(good, stream=0)["y"].numpy(), WEIGHT[[0, 5]])
    model.synchronize()


def test_a_tensor_is_made_written_and_wrapped(gpu):
    tensor = _native.CudaTensor.upload(normal(6, 3).T, 0)
    assert (tensor.shape, tensor.dtype, tensor.ordinal) == ((3, 6), np.float32, 0)
    other = _native.CudaTensor.empty([3, 6], tensor.dtype, 0)
    rlxc.compile(DENSE, "cuda").run({"x": tensor, "b": normal(4)}, out={"z": other})
    assert_close(other.numpy(), -normal(6, 3).T)
    _native.CudaTensor.wrap(other.address, [2], tensor.dtype, 0).write([1, 2])
    assert other.numpy()[0, :2].tolist() == [1, 2]
    with pytest.raises(rlxc.InputError, match="its own type and shape"):
        other.write(normal(6, 3))
