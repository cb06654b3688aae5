"""One package's code for each instruction set, on a model that needs every kind of kernel."""

import subprocess

import numpy as np
import onnxruntime
import pytest
from harness import ROOT, assert_close, normal, parse

ARM_RUNNER = ROOT / "build/aarch64/bin/rlxc-run-package"
MODEL = parse(
    """g (float[n, 3, 12, 12] x, int64[n] ids) => (float[] y, float[] z, int64[] best) {
        a = Conv<pads = [1, 1, 1, 1]>(x, filters)
        b = Conv<group = 20, pads = [1, 1, 1, 1]>(a, depthwise)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        d = Reshape(c, tokens)
        e = LayerNormalization(d, gain)
        keys = Transpose<perm = [0, 2, 1]>(e)
        scores = MatMul(e, keys)
        weights = Softmax(scores)
        f = MatMul(weights, e)
        g = MatMul(f, projection)
        y = Gelu(g)
        rows = Gather(projection, ids)
        half = Cast<to = 10>(rows)
        rounded = Cast<to = 1>(half)
        waves = Sin(rounded)
        z = LogSoftmax(waves)
        best = ArgMax<axis = 1>(z)
    }""",
    opset=20,
    filters=normal(20, 3, 3, 3),
    depthwise=normal(20, 1, 3, 3),
    tokens=np.int64([0, 20, 36]),
    gain=normal(36) / 4,
    projection=normal(36, 50).astype(np.float16).astype(np.float32),
)


def feeds(batch):
    return {"x": normal(batch, 3, 12, 12), "ids": np.arange(batch) - 1}


@pytest.fixture
def expected(rlxc):
    rlxc(rlxc.save(MODEL), "-o", "model.rlxp")
    session = onnxruntime.InferenceSession(MODEL.SerializeToString())
    return {batch: session.run(None, feeds(batch)) for batch in (1, 3)}


@pytest.mark.parametrize("arch", ["x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_x86_level(rlxc, expected, arch):
    if arch not in rlxc.json("devices")["devices"][0]["archs"]:
        rlxc.fails("bench", "model.rlxp", "--arch", arch, status=3)
        pytest.skip(f"this CPU cannot run {arch}")
    for batch, outputs in expected.items():
        for got, want in zip(rlxc.run("model.rlxp", feeds(batch), "--arch", arch), outputs, strict=True):
            assert_close(got, want)


@pytest.mark.parametrize(("precision", "arch"), [("bf16", "x86-64-v2"), ("f16", "native"), ("tf32", "native")])
def test_a_precision_that_the_cpu_cannot_use_says_so_and_loses_no_digits(rlxc, precision, arch):
    options = "--target=cpu", f"--precision={precision}", f"--arch={arch}", *rlxc.feed(feeds(1))
    result = rlxc.call("run", rlxc.save(MODEL), *options, "-o", "outputs.npz")
    assert f"has no {precision} products" in result.stderr
    assert_close(rlxc.outputs()[0], onnxruntime.InferenceSession(MODEL.SerializeToString()).run(None, feeds(1))[0])


@pytest.mark.parametrize(
    ("arch", "emulator"),
    [("x86-64-v3+vnni", None), ("aarch64", "cortex-a53"), ("aarch64+dot", "neoverse-n1")],
)
def test_products_of_bytes_are_exact(rlxc, arch, emulator):
    rng = np.random.default_rng(0)
    x, w = rng.choice(np.uint8([0, 77, 255]), (13, 2200)), rng.choice(np.int8([-128, -5, 127]), (2200, 37))
    model = parse("g (uint8[n, 2200] x) => (int32[] y) { y = MatMulInteger(x, w) }", w=w)
    rlxc(rlxc.save(model), "--target=cpu", "-o", "model.rlxp")
    for rows in (x[:1], x):
        if emulator:
            np.save(rlxc.folder / "x", rows)
            command = ["qemu-aarch64", "-cpu", emulator, ARM_RUNNER, "model.rlxp", "."]
            assert subprocess.check_output(command, cwd=rlxc.folder, text=True) == arch + "\n"
            got = np.load(rlxc.folder / "y.npy")
        elif arch in rlxc.json("devices")["devices"][0]["archs"]:
            (got,) = rlxc.run("model.rlxp", {"x": rows}, "--arch", arch)
        else:
            pytest.skip(f"this CPU cannot run {arch}")
        np.testing.assert_array_equal(got, rows.astype(np.int32) @ w)


@pytest.mark.parametrize(
    ("arch", "command"),
    [
        ("aarch64", ["qemu-aarch64", ARM_RUNNER]),
        ("x86-64-v2", ["qemu-x86_64", "-cpu", "Nehalem", ROOT / "build/bin/rlxc-run-package"]),
    ],
)
def test_the_runtime_picks_the_code_for_an_emulated_cpu(rlxc, expected, arch, command):
    for batch, outputs in expected.items():
        for name, array in feeds(batch).items():
            np.save(rlxc.folder / name, array)
        result = subprocess.run([*command, "model.rlxp", "."], cwd=rlxc.folder, capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (0, arch + "\n"), result.stderr
        for name, want in zip(["y", "z", "best"], outputs, strict=True):
            assert_close(np.load(rlxc.folder / f"{name}.npy"), want)
