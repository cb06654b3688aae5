"""The CUDA target as a user meets it, on the simulator, and its PTX as NVIDIA's own tools see it."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import DIGITS, ROOT, normal, parse

MODEL = DIGITS / "digits.onnx"
IMAGES = np.load(DIGITS / "images.npy")
LABELS = [int(label) for label in (DIGITS / "labels.txt").read_text().split()]
TOOLKIT = Path(shutil.which("ptxas")).resolve().parents[1] if shutil.which("ptxas") else None
needs_toolkit = pytest.mark.skipif(not TOOLKIT, reason="the CUDA Toolkit is absent")

# One of each kernel that a transformer or a convolutional network needs.
LAYERS = """rlxc-graph 1
symbol n 1..2147483647
%0 = input name=x dtype={t} shape=[2, n, 128] : {t}[2, n, 128]
%1 = input name=w dtype={t} shape=[128, 256] : {t}[128, 256]
%2 = input name=image dtype={t} shape=[n, 4, 4, 32] : {t}[n, 4, 4, 32]
%3 = input name=filters dtype={t} shape=[1, 288, 64] : {t}[1, 288, 64]
%4 = input name=mask dtype={t} shape=[n, n] : {t}[n, n]
%5 = matmul %0 %1 : {t}[2, n, 256]
%6 = gelu %5 : {t}[2, n, 256]
%7 = layer_norm %6 real=0.001 : {t}[2, n, 256]
%8 = conv %2 %3 shape=[4, 4] starts=[-1, -1] steps=[1, 1] window=[3, 3] dilations=[1, 1] : {t}[n, 4, 4, 64]
%9 = slice %0 shape=[2, n, 64] starts=[0, 0, 0] steps=[1, 1, 1] : {t}[2, n, 64]
%10 = attention %9 %9 %9 %4 real=0.125 : {t}[2, n, 64]
%11 = add %6 %7 : {t}[2, n, 256]
%12 = mul %0 %0 : {t}[2, n, 128]
output norm %7
output sum %11
output conv %8
output attention %10
output squares %12
end
"""
MODES = [("f32", []), ("f32", ["--precision=f16"]), ("f32", ["--precision=tf32"]), ("f16", []), ("bf16", [])]

CONFIG_FIELDS = {"block": "blockDimX", "stream": "hStream", "attributes": "attrs", "attribute_count": "numAttrs"}
NODE_FIELDS = {"block": "blockDimX", "shared_bytes": "sharedMemBytes", "parameters": "kernelParams", "extra": "extra"}
# Every driver has these. Their successors need CUDA 12, and cuda.h declares them only for the driver's own use.
SUPERSEDED = {"cuStreamGetCaptureInfo_v2", "cuGraphExecKernelNodeSetParams"}


@pytest.fixture
def cuda(rlxc):
    rlxc.environment["RLXC_CUDA_DRIVER"] = str(ROOT / "build/lib/ptxsim/libcuda.so.1")
    return rlxc


def layers(rlxc, dtype):
    (rlxc.folder / "layers.txt").write_text(LAYERS.format(t=dtype))
    return "layers.txt"


@pytest.mark.parametrize(("gpu", "arch"), [(75, "sm_75"), (86, "sm_80"), (90, "sm_90a"), (120, "sm_90")])
def test_one_package_runs_on_every_gpu(cuda, gpu, arch):
    archs = cuda.json("--target=cuda", "--no-fallback", MODEL, "-o", "digits.rlxp")["archs"]
    assert archs == ["sm_90a", "sm_90", "sm_80", "sm_75"]
    cuda.environment["PTXSIM_SM"] = str(gpu)
    report = cuda.json("run", "digits.rlxp", *cuda.feed({"images": IMAGES}), "-o", "outputs.npz")
    assert (report["target"], report["arch"], cuda.outputs()[0].tolist()) == ("cuda", arch, LABELS)


def test_each_of_hoppers_paths_can_be_turned_off(rlxc):
    def instructions(dtype, *options):
        source = rlxc(layers(rlxc, dtype), "--target=cuda", *options, "--emit=source")
        return [name in source for name in ("wgmma.", "cp.async.bulk", "griddepcontrol")]

    assert instructions("f16") == [True, True, True]
    assert instructions("f16", "--arch=sm_90a-no-tma") == [True, False, True]
    assert instructions("f16", "--arch=sm_90") == [False, False, True]
    assert instructions("f32", "--precision=f32") == [False, False, True]


def test_two_architectures_store_their_common_kernels_once(cuda):
    def kernels(archs):
        cuda("--target=cuda", f"--arch={archs}", "--no-fallback", MODEL, "-o", "digits.rlxp")
        return re.findall(rb"// threads.*?\n}\n", (cuda.folder / "digits.rlxp").read_bytes(), re.S)

    alone = kernels("sm_90") + kernels("sm_90a")
    assert sorted(kernels("sm_90a,sm_90")) == sorted(set(alone)) and len(set(alone)) < len(alone)
    report = cuda.json(
        "run", "digits.rlxp", "--arch=sm_90", "--target=cuda", *cuda.feed({"images": IMAGES}), "-o", "outputs.npz"
    )
    assert (report["arch"], cuda.outputs()[0].tolist()) == ("sm_90", LABELS)


def test_auto_prefers_cuda_in_a_version_that_the_driver_reads(cuda):
    cuda.environment |= {"PTXSIM_SM": "90", "PTXSIM_DRIVER_VERSION": "11040"}
    report = cuda.json("bench", MODEL, "--runs", 1)
    assert (report["target"], report["arch"]) == ("cuda", "sm_87")
    assert ".version 6.5\n.target sm_75" in cuda(MODEL, "--arch=sm_75", "--target=cuda", "--emit=source")


def overlaps(cuda, *arguments):
    """For each launch that a command makes, whether it came from a graph, and whether it might start early."""
    counters = cuda.folder / "counters.jsonl"
    counters.unlink(missing_ok=True)
    cuda.environment["PTXSIM_COUNTERS"] = str(counters)
    cuda(*arguments, "--target=cuda", "--no-fallback")
    return [(launch["from_graph"], launch["overlaps"]) for launch in map(json.loads, counters.read_text().splitlines())]


def test_each_kernel_after_the_first_starts_early_unless_it_is_timed(cuda):
    chain = cuda.save(parse("g (float[4, 8] x) => (float[] y) { a = Softmax(x) b = Softmax(a) y = Softmax(b) }"))
    assert overlaps(cuda, "run", chain, *cuda.feed({"x": normal(4, 8)})) == [(True, False), (True, True), (True, True)]
    assert overlaps(cuda, "bench", chain, "--runs=1", "--trace=trace.json")[-3:] == [(False, False)] * 3


@pytest.mark.parametrize(
    ("settings", "options", "starts_early"),
    [
        ({"PTXSIM_DRIVER_VERSION": "12030"}, [], True),
        ({"PTXSIM_DRIVER_VERSION": "12020"}, [], False),
        ({"RLXC_CUDA_DEPENDENT_LAUNCH": "0"}, [], False),
        ({}, ["--arch=sm_80"], False),
    ],
)
def test_dependent_launch_needs_the_code_the_driver_and_the_switch(cuda, settings, options, starts_early):
    cuda.environment |= settings
    launches = overlaps(cuda, "run", MODEL, *options, *cuda.feed({"images": IMAGES}), "-o", "outputs.npz")
    assert (any(early for _, early in launches), cuda.outputs()[0].tolist()) == (starts_early, LABELS)


def test_a_switch_that_is_neither_on_nor_off_is_refused(cuda):
    cuda.environment["RLXC_CUDA_DEPENDENT_LAUNCH"] = "off"
    assert "set it to 0 or 1" in cuda.fails("run", MODEL, "--target=cuda", *cuda.feed({"images": IMAGES}))


def test_equal_groups_share_no_kernel_if_only_one_reads_a_weight(cuda):
    text = "g (float[4] x) => (float[] y, float[] z) <float[4] w = {1, 2, 3, 4}> { y = Mul(x, w) z = Mul(y, x) }"
    path = cuda.save(parse(text))
    cuda.check_against_peer(path, {"x": normal(4)}, options=["--target=cuda"])
    sources = [cuda(path, "--target=cuda", f"--arch={arch}", "--emit=source") for arch in ("sm_80", "sm_90")]
    counts = [(source.count(".entry"), source.count(".nc"), source.count("griddepcontrol.wait")) for source in sources]
    assert counts == [(1, 2, 0), (2, 1, 2)]


def test_with_no_driver_a_package_runs_on_the_cpu_with_one_warning(rlxc):
    rlxc("--target=cuda", MODEL, "--arch=sm_80,x86-64-v2", "-o", "digits.rlxp")
    for target in ([], ["--target=cuda"]):
        arguments = ["run", "digits.rlxp", *rlxc.feed({"images": IMAGES}), *target]
        result = rlxc.call(*arguments, "-o", "outputs.npz", "--json")
        assert (json.loads(result.stdout)["target"], rlxc.outputs()[0].tolist()) == ("cpu", LABELS)
        assert re.fullmatch(r"warning: cannot run on cuda: there is no NVIDIA driver.*; using the CPU\n", result.stderr)
        assert "install NVIDIA's driver" in rlxc.fails(*arguments, "--no-fallback", status=3)


def test_a_driver_with_no_gpu_says_so(cuda):
    cuda.environment["PTXSIM_DEVICES"] = "0"
    assert "finds no GPU" in cuda("devices")


@needs_toolkit
def test_the_toolkit_stub_is_not_taken_for_a_driver(rlxc):
    rlxc.environment["RLXC_CUDA_DRIVER"] = str(TOOLKIT / "lib64/stubs/libcuda.so")
    assert "stub, not a driver" in rlxc("devices")


@needs_toolkit
def test_names_signatures_and_constants_are_those_of_cuda_h(tmp_path):
    header = (ROOT / "backends/cuda/device/driver.h").read_text()
    checks = [f"static_assert({name} == {value});" for name, value in re.findall(r"X\((CU\w+), (\d+)\)", header)]
    older = []
    for name, parameters in re.findall(r"X\((cu\w+), (.*)\)", header):
        if name in SUPERSEDED:
            older.append(f"static_assert(shape({name}) == shape(static_cast<int (*)({parameters})>(nullptr)));")
            continue
        plain = name.removesuffix("_v2")
        checks.append(f"static_assert(shape({plain}) == shape(static_cast<int (*)({parameters})>(nullptr)));")
        # The newer cuEventElapsedTime differs only in its errors, and drivers before CUDA 12.8 lack it.
        if name != "cuEventElapsedTime":
            checks.append(f'static_assert(std::string_view(EXPANDED({plain})) == "{name}");')
    for ours, theirs, fields in [
        ("LaunchAttribute", "CUlaunchAttribute", {"value": "value"}),
        ("LaunchConfig", "CUlaunchConfig", CONFIG_FIELDS),
        ("KernelNodeParameters", "CUDA_KERNEL_NODE_PARAMS_v1", NODE_FIELDS),
    ]:
        checks.append(f"static_assert(sizeof({ours}) == sizeof({theirs}));")
        checks += [f"static_assert(offsetof({ours}, {a}) == offsetof({theirs}, {b}));" for a, b in fields.items()]
    assert len(checks) > 80
    prelude = """#include "backends/cuda/device/driver.h"
        #include <cuda.h>
        #include <array>
        #include <string_view>
        #define TEXT(name) #name
        #define EXPANDED(name) TEXT(name)
        using rlxc::cuda::EncodedTensorMap, rlxc::cuda::Handle, rlxc::cuda::LaunchAttribute, rlxc::cuda::LaunchConfig;
        using rlxc::cuda::KernelNodeParameters;
        template <class T> constexpr int size() {
          using Pointee = std::remove_pointer_t<T>;
          if constexpr (!std::is_pointer_v<T>) return sizeof(T);
          else if constexpr (std::is_scalar_v<Pointee>) return 100 + sizeof(Pointee);
          else return 100;
        }
        template <class R, class... A> constexpr auto shape(R (*)(A...)) { return std::array{size<R>(), size<A>()...}; }
        """
    includes = [f"-I{TOOLKIT}/include", f"-I{ROOT}"]
    for lines, flags in [(checks, []), (older, ["-D__CUDA_API_VERSION_INTERNAL"])]:
        (tmp_path / "check.cpp").write_text(prelude + "\n".join(lines))
        subprocess.run(["g++", "-std=c++20", "-fsyntax-only", *flags, *includes, tmp_path / "check.cpp"], check=True)


@needs_toolkit
@pytest.mark.parametrize(
    ("arch", "dtype", "options"),
    [
        ("sm_75", *MODES[0]),
        ("sm_80", *MODES[1]),
        ("sm_80", *MODES[4]),
        ("sm_90", *MODES[2]),
        ("sm_90a", *MODES[0]),
        ("sm_90a", *MODES[3]),
        ("sm_120", *MODES[3]),
    ],
)
def test_ptxas_assembles_every_kernel_without_spills(rlxc, arch, dtype, options):
    rlxc(layers(rlxc, dtype), "--target=cuda", f"--arch={arch}", *options, "--emit=source", "-o", "ptx")

    def assemble(path):
        command = ["ptxas", f"-arch={arch}", "-v", "--warning-as-error", path, "-o", path.with_suffix(".cubin")]
        return subprocess.run(command, capture_output=True, text=True).stderr

    paths = list((rlxc.folder / "ptx").glob("*.ptx"))
    unit = "wgmma.mma_async" if arch == "sm_90a" else "mma.sync"
    assert any(unit in path.read_text() for path in paths) == (arch != "sm_75")
    with ThreadPoolExecutor(2) as pool:
        for path, log in zip(paths, pool.map(assemble, paths), strict=True):
            assert " 0 bytes spill stores, 0 bytes spill loads" in log and "(C75" not in log, f"{path.name}: {log}"


def count(cuda, dtype, options, rows):
    """The simulator's counters for each launch of one run, by the kernel's name."""
    counters = cuda.folder / f"counters{rows}.jsonl"
    cuda.environment["PTXSIM_COUNTERS"] = str(counters)
    feed = cuda.feed({"mask": np.zeros((rows, rows), dtype.replace("f", "float"))})
    cuda("bench", layers(cuda, dtype), "--target=cuda", *options, *feed, "--runs=1", "--trace=trace.json")
    events = json.loads((cuda.folder / "trace.json").read_text())["traceEvents"]
    names = [name for event in events for name in event["name"].split("+")]
    return dict(zip(names, map(json.loads, counters.read_text().splitlines()[-len(names) :]), strict=True))


@pytest.mark.parametrize(("dtype", "options"), MODES[:4])
def test_no_bank_conflicts_and_no_wasted_bytes(cuda, dtype, options):
    rows, size = 96, 4 if dtype == "f32" else 2
    launches = count(cuda, dtype, options, rows)
    assert {name: launch["bank_conflicts"] for name, launch in launches.items()} == dict.fromkeys(launches, 0)
    tiled = [launch for name, launch in launches.items() if name.startswith(("matmul", "conv", "attention"))]
    assert [launch["shared_requests"] > 0 for launch in tiled] == [True] * 3
    moved = sorted(
        32 * (launch["global_read_sectors"] + launch["global_write_sectors"])
        for name, launch in launches.items()
        if name.startswith(("elementwise", "layer_norm"))
    )
    least = [2 * rows * size * columns for columns in (2 * 128, 2 * 256, 3 * 256)]
    assert all(fewest <= got <= 1.1 * fewest for got, fewest in zip(moved, least, strict=True)), (moved, least)


def test_a_transpose_moves_whole_sectors(cuda):
    cuda.environment["PTXSIM_COUNTERS"] = str(cuda.folder / "counters.json")
    path = cuda.save(parse("g (float[2, 64, n] x) => (float[] y) { y = Transpose<perm = [0, 2, 1]>(x) }"))
    cuda.check_against_peer(path, {"x": normal(2, 64, 40)}, options=["--target=cuda"])
    launch = json.loads((cuda.folder / "counters.json").read_text())
    assert launch["global_read_sectors"] == launch["global_write_sectors"] == 2 * 64 * 40 * 4 / 32


def test_a_batch_may_exceed_the_height_of_a_grid(cuda):
    path = cuda.save(parse("g (float[b, 1, 2] x, float[b, 2, 1] w) => (float[] y) { y = MatMul(x, w) }"))
    cuda.check_against_peer(path, {"x": normal(65540, 1, 2), "w": normal(65540, 2, 1)}, options=["--target=cuda"])
