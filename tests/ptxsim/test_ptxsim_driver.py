"""The driver API is as strict as NVIDIA's."""

import ctypes
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest
from ptxsim_driver import BODY_LINE, HERE, LIBRARY, Gpu, jit_log, kernel, status_of

DOUBLE = kernel("ld.global.u32 %r0, [%g]; add.u32 %r0, %r0, %r0; st.global.u32 [%g], %r0;")
GLOBAL, THREAD_LOCAL, RELAXED = range(3)


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(status_of, function).result()


def end_capture(gpu):
    graph = c_void_p()
    gpu.cuStreamEndCapture(gpu.stream, byref(graph))
    return graph


def test_only_the_current_versions_of_functions_are_exported():
    listing = subprocess.run(["nm", "-D", "--defined-only", "-j", LIBRARY], capture_output=True, text=True, check=True)
    names = set(listing.stdout.split())
    assert {name for name in names if not name.startswith("cu")} == {"ptxsim_calls"}
    assert {"cuMemAlloc_v2", "cuStreamBeginCapture_v2"} <= names
    assert not {name.removesuffix("_v2") for name in names if name.endswith("_v2")} & names


def test_the_simulator_includes_nothing_from_outside_its_folder():
    lines = [line for path in [*HERE.glob("*.cpp"), *HERE.glob("*.h")] for line in path.read_text().splitlines()]
    included = {line.split('"')[1] for line in lines if line.startswith('#include "')}
    assert included == {path.name for path in HERE.glob("*.h")}


def test_devices():
    assert status_of(Gpu(start=False).make, "cuDeviceGetCount", kind=c_int) == 3
    assert [status_of(Gpu, devices=0), status_of(Gpu, sm=81)] == [100, 1]
    gpu = Gpu(devices=2)
    assert gpu.make("cuDeviceGetCount", kind=c_int).value == 2
    assert [status_of(gpu.make, "cuDeviceGet", ordinal, kind=c_int) for ordinal in (1, 2)] == [0, 101]
    assert gpu.make("cuDriverGetVersion", kind=c_int).value == 13000
    name = ctypes.create_string_buffer(64)
    gpu.cuDeviceGetName(name, 64, 0)
    assert b"simulator" in name.value


def test_errors_have_names():
    gpu, text = Gpu(start=False), c_char_p()
    gpu.cuGetErrorName(716, byref(text))
    assert text.value == b"CUDA_ERROR_MISALIGNED_ADDRESS"
    assert (status_of(gpu.cuGetErrorString, 12345, byref(text)), text.value) == (1, None)


def test_a_context_is_current_only_where_it_was_pushed():
    gpu = Gpu()
    assert on_another_thread(lambda: (gpu.make("cuDevicePrimaryCtxRetain", 0), gpu.allocate(4))) == 201
    assert on_another_thread(lambda: (gpu.cuCtxPushCurrent_v2(gpu.context), gpu.allocate(4))) == 0
    assert gpu.make("cuCtxPopCurrent_v2").value == gpu.context.value
    assert gpu.make("cuCtxGetCurrent").value is None
    assert status_of(gpu.allocate, 4) == 201


def test_the_last_release_destroys_what_the_context_held():
    gpu = Gpu()
    data = gpu.allocate(4)
    gpu.cuDevicePrimaryCtxRelease_v2(0)
    assert status_of(gpu.allocate, 4) == 709
    gpu.make("cuDevicePrimaryCtxRetain", 0)
    assert [status_of(gpu.cuMemFree_v2, data), status_of(gpu.cuStreamSynchronize, gpu.stream)] == [1, 400]


def test_memory_starts_poisoned_and_has_an_exact_size():
    gpu = Gpu()
    data = gpu.allocate(5)
    assert gpu.download(data, np.zeros(5, np.uint8)).tolist() == [255] * 5
    assert status_of(gpu.download, data, np.zeros(6, np.uint8)) == 1
    assert [status_of(gpu.allocate, size) for size in (0, 2**34 - 4)] == [1, 2]
    assert [status_of(gpu.cuMemFree_v2, data) for _ in range(2)] == [0, 1]
    pinned = gpu.make("cuMemAllocHost_v2", c_size_t(4))
    assert status_of(gpu.cuMemcpyHtoDAsync_v2, gpu.allocate(5), pinned, c_size_t(5), gpu.stream) == 1


@pytest.mark.parametrize(
    ("driver", "device", "version", "target", "status"),
    [
        (11080, 80, "7.8", 80, 0),
        (11070, 80, "7.8", 80, 222),
        (12060, 80, "8.6", 80, 222),
        (12070, 80, "8.6", 80, 0),
        (13000, 80, "9.1", 80, 222),
        (13000, 80, "6.5", 80, 218),
        (13000, 80, "7.8", 86, 218),
        (13000, 120, "7.0", 80, 0),
        (13000, 90, "8.0", "90a", 0),
        (13000, 100, "8.0", "90a", 209),
    ],
)
def test_version_and_target_are_checked(monkeypatch, driver, device, version, target, status):
    monkeypatch.setenv("PTXSIM_DRIVER_VERSION", str(driver))
    assert status_of(Gpu(sm=device).load, kernel("", target, version)) == status


def test_a_linked_image_loads_and_a_failed_link_fills_the_log():
    def add(ptx):
        gpu.cuLinkAddData_v2(linker, 1, ptx.encode(), c_size_t(len(ptx) + 1), b"test", 0, None, None)

    gpu, linker, image, size = Gpu(), c_void_p(), c_void_p(), c_size_t()
    log, options, values = jit_log(17)
    gpu.cuLinkCreate_v2(2, options, values, byref(linker))
    assert status_of(add, kernel("frob;")) == 218
    assert (log.value.decode(), values[1]) == (f"line {BODY_LINE}: unknown", 16)

    add(DOUBLE)
    gpu.cuLinkComplete(linker, byref(image), byref(size))
    cubin = ctypes.string_at(image, size.value)
    gpu.cuLinkDestroy(linker)
    data = np.arange(32, dtype=np.uint32)
    gpu.run(gpu.load(cubin.decode()), data)
    assert data.tolist() == list(range(0, 64, 2))
    assert [status_of(gpu.load, DOUBLE, "absent"), status_of(gpu.load, "junk")] == [500, 200]


def test_a_graph_replays_its_arguments_and_reads_memory_afresh(monkeypatch, tmp_path):
    monkeypatch.setenv("PTXSIM_COUNTERS", str(tmp_path / "counters"))
    gpu, size = Gpu(), c_size_t(128)
    function, data, pinned = gpu.load(DOUBLE), gpu.allocate(128), gpu.make("cuMemAllocHost_v2", size)
    host = np.ctypeslib.as_array((c_int * 32).from_address(pinned.value))
    host[:] = 1

    gpu.cuStreamBeginCapture_v2(gpu.stream, THREAD_LOCAL)
    gpu.cuMemcpyHtoDAsync_v2(data, pinned, size, gpu.stream)
    gpu.launch(function, data)
    gpu.cuMemcpyDtoHAsync_v2(pinned, data, size, gpu.stream)
    graph = end_capture(gpu)
    executable = gpu.make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    gpu.cuGraphDestroy(graph)
    data.value = 0
    assert set(host) == {1}

    for value in (3, 50):
        host[:] = value
        gpu.cuGraphLaunch(executable, gpu.stream)
        gpu.cuStreamSynchronize(gpu.stream)
        assert set(host) == {2 * value}
    assert [gpu.library.ptxsim_calls(name) for name in (b"cuLaunchKernel", b"cuGraphLaunch")] == [1, 2]
    assert [json.loads(line)["from_graph"] for line in (tmp_path / "counters").read_text().splitlines()] == [True] * 2

    gpu.cuMemFreeHost(pinned)
    gpu.cuGraphLaunch(executable, gpu.stream)
    assert status_of(gpu.cuStreamSynchronize, gpu.stream) == 700
    assert status_of(gpu.cuGraphExecDestroy, executable) == 700


@pytest.mark.parametrize(("mode", "here", "elsewhere"), [(GLOBAL, 900, 900), (THREAD_LOCAL, 900, 0), (RELAXED, 0, 0)])
def test_allocating_spoils_a_capture(mode, here, elsewhere):
    gpu = Gpu()
    gpu.cuStreamBeginCapture_v2(gpu.stream, mode)
    assert on_another_thread(lambda: (gpu.cuCtxPushCurrent_v2(gpu.context), gpu.allocate(4))) == elsewhere
    assert status_of(gpu.allocate, 4) == here
    assert status_of(end_capture, gpu) == (901 if here else 0)
    assert status_of(gpu.allocate, 4) == 0


def test_other_rules_of_capture():
    gpu = Gpu()
    assert status_of(gpu.cuStreamBeginCapture_v2, None, THREAD_LOCAL) == 900
    assert status_of(end_capture, gpu) == 401
    gpu.cuStreamBeginCapture_v2(gpu.stream, THREAD_LOCAL)
    assert on_another_thread(lambda: (gpu.cuCtxPushCurrent_v2(gpu.context), end_capture(gpu))) == 908
    assert status_of(gpu.cuStreamSynchronize, gpu.stream) == 900
    assert status_of(end_capture, gpu) == 901


def test_events_must_be_recorded_before_they_are_compared():
    gpu = Gpu()
    start, end = gpu.make("cuEventCreate", 0), gpu.make("cuEventCreate", 0)
    gpu.cuEventRecord(start, gpu.stream)
    assert status_of(gpu.make, "cuEventElapsedTime", start, end, kind=c_float) == 400
    gpu.cuEventRecord(end, gpu.stream)
    assert gpu.make("cuEventElapsedTime", start, end, kind=c_float).value > 0
    assert [status_of(gpu.cuEventDestroy_v2, end) for _ in range(2)] == [0, 400]


def test_a_function_dies_with_its_module():
    gpu = Gpu()
    function = gpu.load(DOUBLE)
    gpu.cuModuleUnload(gpu.module)
    assert status_of(gpu.launch, function, gpu.allocate(128)) == 400
