"""Kernel text, through the commands and the C++ header."""

import os
import subprocess

import numpy as np
import pytest
from harness import ROOT, normal, parse

TARGETS = pytest.mark.parametrize("target", ["cpu", "cuda", "vulkan"])
COPY = "input x: f32[n] output y: f32[n] shared s: f32[64] launch [n] workgroup [64]"


def write(rlxc, body, declarations=COPY, name="local.K", file="k.rlxk"):
    """The body starts on line 4."""
    (rlxc.folder / file).write_text(f'rlxc-kernel 1\nname "{name}"\n{declarations}\n{body}\nend\n')
    return file


def same(outputs, *expected):
    for got, want in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@TARGETS
def test_cpp_kernels_run_alone_in_a_model_and_from_its_package(rlxc, target):
    options = rlxc.use(target)
    text = "g (int32[n] x) => (int32[10] y, float h) { c = local.Histogram <bins = 10> (x) y, h = local.PrefixSum(c) }"
    environment = os.environ | rlxc.environment
    program = [ROOT / "build/bin/rlxc-use_kernels", rlxc.save(parse(text)), "m.rlxp", target]
    subprocess.run(program, cwd=rlxc.folder, env=environment, check=True)

    x = np.random.default_rng(1).integers(0, 10, 5000, np.int32)
    program = [ROOT / "build/bin/rlxc-run", "run", "m.rlxp", *options, *rlxc.feed({"x": x}), "-o", "outputs.npz"]
    subprocess.run(program, cwd=rlxc.folder, env=environment, check=True)
    same(rlxc.outputs(), np.bincount(x).cumsum(dtype=np.int32), np.float32(2500))


@TARGETS
def test_stray_accesses_reach_no_other_output(rlxc, target):
    declarations = """input at: i64[n] input x: i32[m]
        output before: u8[3] output stored: i32[m] output added: i32[m] output loaded: i32[n] output old: i32[n]
        output flags: bool[n] output halves: f16[n] output after: i64[] launch [n] workgroup [32]"""
    body = """let i = global_id(0)
        if i >= n { return }
        stored[at[i]] = 7
        old[i] = atomic_add(added, at[i], 5) + i32(before[4])
        loaded[i] = x[at[i]] + stored[m] + added[-1]
        flags[i] = at[i] < 0
        halves[i] = f32(i) / 4
        after = -1"""
    at, x = np.array([-1, 0, 2, 3, -4, 2**32, 2**63 - 1, -(2**63)]), np.int32([10, 20, 30])
    outputs = rlxc.run(write(rlxc, body, declarations), {"at": at, "x": x}, *rlxc.use(target))
    loaded, halves = np.int32([0, 10, 30, 0, 0, 0, 0, 0]), np.arange(8, dtype=np.float16) / 4
    stored, added = np.int32([7, 0, 7]), np.int32([5, 0, 5])
    same(outputs, np.zeros(3, np.uint8), stored, added, loaded, 0 * loaded, at < 0, halves, np.int64(-1))


@TARGETS
def test_expressions_mean_what_the_manual_says(rlxc, target):
    integers = {
        "a / b": -3, "a % b": -1, "a / zero": -1, "a % zero": 0, "b << 33": 4, "a >> 1": -4, "1 + b * 3 - -a": 0,
        "i32(u32(a) >> 28)": 15, "i32(b & 1 == 0)": 1, "i32(~(a < b) | (a != a))": 0, "~a ^ 1 | 8": 15,
        "i32(h * 1e30)": 2**31 - 1, "i32(h * nan)": 0, "i32(-h)": -2, "as_i32(h)": 0x40200000, "i32(u8(a) + 0xff)": 248,
        "min(a, b) * max(a, b) + abs(a)": -7, "select(a >= b, 1, 2)": 2, "length(x) + n + offset": 1,
        "steps(b) + steps(5)": 11, "sign(a) + 2 * sign(zero) + 4 * sign(b)": 3,
        "i32(u64(18446744073709551615) >> 62)": 3,
    }  # fmt: skip
    reals = {
        "round(h) + floor(-h)": -1, "sqrt(h)": 2.5**0.5, "exp(h)": np.exp(2.5), "log(h)": np.log(2.5), "h % 1": 0.5,
        "pow(h, 2)": 6.25, "sin(h)": np.sin(2.5), "cos(h)": np.cos(2.5), "tanh(h)": np.tanh(2.5), "erf(h)": 0.999593048,
        "fma(h, 2, gain)": 4.75, "max(h, nan)": np.nan, "min(f32(nan), h)": np.nan, "h / 0": np.inf, "sqrt(4)": 2,
    }  # fmt: skip
    declarations = f"""input x: i32[n] input h: f32[] attribute offset: i32 = -5 attribute gain: f32 = -0.25
        output whole: i32[{len(integers)}] output real: f32[{len(reals)}] launch [1] workgroup [1]"""
    body = """function steps(k: i32) { var sum = 0 for j in 0..k { sum = sum + j } return sum }
        function sign(v: i32) { var s = 0 if v < 0 { s = -1 } else if v == 0 { s = 0 } else { s = 1 } return s }
        function put(at: i32, v: i32) { whole[at] = v }
        let a = x[0] let b = x[1] let zero = x[2]\n"""
    body += "".join(f"put({i}, {text})\n" for i, text in enumerate(integers))
    body += "".join(f"real[{i}] = {text}\n" for i, text in enumerate(reals))
    feeds = {"x": np.int32([-7, 2, 0]), "h": np.float32(2.5)}
    whole, real = rlxc.run(write(rlxc, body, declarations), feeds, *rlxc.use(target))
    assert dict(zip(integers, whole.tolist(), strict=True)) == integers
    np.testing.assert_allclose(real, list(reals.values()), rtol=1e-6)


@TARGETS
def test_subgroups_atomics_and_three_axes(rlxc, target):
    options, x = rlxc.use(target), np.random.default_rng(2).integers(-99, 99, 256, np.int32)
    declarations = """input x: i32[n] output size: i32[] output sums: i32[n] output next: i32[n] output votes: u64[n]
        output all: i32[6] output real: f32[] launch [n] workgroup [64]"""
    body = """let i = global_id(0) let v = x[i]
        sums[i] = subgroup_sum(v) next[i] = subgroup_shuffle(v, subgroup_lane() + 1) votes[i] = subgroup_ballot(v < 0)
        atomic_min(all, 0, v) atomic_max(all, 1, v) atomic_or(all, 2, v & 0x55) atomic_xor(all, 3, v)
        atomic_add(real, 0, f32(v))
        if i == 0 { size = subgroup_size() atomic_exchange(all, 4, 14) all[5] = atomic_and(all, 4, 7) }"""
    size, *outputs = rlxc.run(write(rlxc, body, declarations), {"x": x}, *options)
    assert size == {"cpu": 1, "cuda": 32, "vulkan": 8}[target]
    rows = x.reshape(-1, size)
    votes = ((rows < 0) << np.arange(size)).sum(1).astype(np.uint64).repeat(size)
    atomics = np.int32([x.min(), x.max(), np.bitwise_or.reduce(x & 0x55), np.bitwise_xor.reduce(x), 6, 14])
    sums = rows.sum(1, np.int32).repeat(size)
    same(outputs, sums, np.roll(rows, -1, 1).ravel(), votes, atomics, np.float32(x.sum()))

    declarations = """input x: f32[b, h, w] output y: f32[b, w, h] shared tile: f32[2, 4, 8]
        launch [w, h, b] workgroup [8, 4, 2]"""
    body = """let column = global_id(0) let row = global_id(1) let image = group_id(2) * 2 + local_id(2)
        let me = (local_id(2) * 4 + local_id(1)) * 8 + local_id(0)
        tile[63 - me] = tile[63 - me] + x[(image * h + row) * w + column]
        barrier()
        if (column < w) & (row < h) { y[(image * w + column) * h + row] = tile[63 - me] }"""
    for x in normal(3, 5, 11), normal(2, 0, 3):
        same(rlxc.run(write(rlxc, body, declarations), {"x": x}, *options), x.transpose(0, 2, 1))


@TARGETS
def test_a_kernel_among_other_operators(rlxc, target):
    """Its arena slot has been used before, its inputs are views, and one of its nodes runs in `init`."""
    declarations = """input x: f32[r, c] attribute step: i32 = 2 attribute gain: f32 = 1
        output y: f32[r, c] launch [r * c / step] workgroup [64]"""
    kernel = write(rlxc, "let i = global_id(0) * step y[i] = y[i] + x[i] * gain", declarations)
    text = """g (float[n, 4] x) => (float[4, n] y) {
        v = local.K <step = 1, gain = 2.0> (w)
        a = MatMul(x, v)  b = MatMul(a, v)  t = Transpose(b)
        k = local.K(t)  y = Neg(k) }"""
    w, x = np.arange(16, dtype=np.float32).reshape(4, 4), np.arange(24, dtype=np.float32).reshape(6, 4)
    model, options = rlxc.save(parse(text, w=w)), rlxc.use(target)
    expected = -(x @ (2 * w) @ (2 * w)).T * np.float32([1, 0] * 3)
    rlxc(model, "--kernel", kernel, *options, "-o", "m.rlxp")
    rlxc(model, "--kernel", kernel, *options, "--emit=graph", "-o", "graph.txt")
    for source in "m.rlxp", "graph.txt":
        same(rlxc.run(source, {"x": x}, *options), expected)


def test_the_cache_follows_the_kernel_but_not_its_layout(rlxc):
    model = rlxc.save(parse("g (float[n] x) => (float[n] y) { y = Relu(x) }"))
    arguments = "run", model, "--kernel", "k.rlxk", *rlxc.feed({"x": np.float32([-1])}), "-o", "outputs.npz"
    for factor, outcome in (2, "miss"), (3, "miss"), ("  3 # again", "hit"):
        path = rlxc.folder / write(rlxc, f"y[0] = x[0] * {factor}", name="Relu")
        if outcome == "hit":
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
        assert rlxc.json(*arguments)["cache"] == outcome
        same(rlxc.outputs(), np.float32([-2 if factor == 2 else -3]))


DOUBLING = "function f0() { y[0] = 1 }" + "".join(f" function f{i + 1}() {{ f{i}() f{i}() }}" for i in range(30))
PART = "only a part of a workgroup"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[0] = 1", "an input cannot be written"),
        ("y[0] = n", "an element must be f32, not i32"),
        ("y[x[0]] = 1", "an index must be an integer"),
        ("y[0] = x[0] + n", "each operand of '+' must be f32"),
        ("y[0] = x", "a buffer is not a value"),
        ("let a = n + 1.5", "is not a value of i32"),
        ("let a = u8(256)", "is not a value of u8"),
        ("let a = x[0] & 1", "takes integers or bools"),
        ("let a = barrier()", "gives no value"),
        ("let n = 1", "defined already"),
        ("if true { let a = 1 } y[a] = 0", "'a' is not defined here"),
        ("for i in 0..n { i = 1 }", "cannot be assigned"),
        ("if n { }", "a condition must be bool"),
        ("let a = global_id(3)", "needs an axis"),
        ("let a = min(1)", "takes 2 arguments"),
        ("atomic_max(y, 0, 1)", "no atomic_max of f32"),
        ("function f(a: i32) { return f(a) }", "no function 'f'"),
        ("let a = 1 function f() { return a }", "'a' is not defined here"),
        ("if local_id(0) < 8 { barrier() }", PART),
        ("if x[global_id(0)] < 0 { return } y[0] = subgroup_sum(1.0)", PART),
        ("for i in 0..n { barrier() if local_id(0) == i { return } }", PART),
        ("var a = 4 for i in 0..n { for j in 0..a { barrier() } if local_id(0) == 0 { a = 1 } }", PART),
        pytest.param("let a = " + "(" * 9999, "nest more than 48", id="brackets"),
        pytest.param("let a = " + "-" * 9999, "nest more than 48", id="signs"),
        pytest.param("if true { } else " * 9999, "nest more than 48", id="branches"),
        pytest.param("if n == 0 { return } " * 17, "over 16 returns", id="returns"),
        pytest.param(DOUBLING, "more than 50000 terms", id="calls"),
    ],
)
def test_a_bad_body_is_refused_with_its_line(rlxc, body, message):
    error = rlxc.fails(write(rlxc, body), "-o", "k.rlxp")
    assert 'kernel "local.K": line 4: ' in error and message in error


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rlxc-kernel 1", "rlxc-kernel 2", "has version 2"),
        ("\nend", "", "expected a statement or 'end'"),
        ("\nend", ";\nend", 'line 4: ";" cannot stand here'),
        ("output y: f32[n]", "", "has no output"),
        ("output y: f32[n]", "output x: f32[n]", "declared twice"),
        ("y: f32[n]", "y: f32[m]", "'m' is not an extent"),
        ("y: f32[n]", "y: f32[n / 0]", "divided by 0"),
        ("y: f32[n]", "y: f32[65536, 65536]", "an i32 must count"),
        ("y: f32[n]", "y: float[n]", "expected a type"),
        ("s: f32[64]", "s: f32[n]", "give it a fixed size"),
        ("s: f32[64]", "s: f32[8000]", "portable allows 128 and 16384"),
        ("workgroup [64]", "workgroup [0]", "from 1 to 1024"),
        ("workgroup [64]", "workgroup [64, 64]", "too large"),
        ("workgroup [64]", "workgroup [48]", "whole subgroups of 32"),
        ("input x: f32[n]", "input x: f32[n, 1]", "but is given (f32[n])"),
        ("input x: f32[n]", "input x: f32[n] attribute b: i32", "'b' has no value"),
        ("attribute a: i32", "", "its kernel has no attribute 'a'"),
        ("y: f32[n]", "y: f32[a]", "cannot be -1"),
        ("local.K", "local.Other", "does not support:\n    local.K"),
    ],
)
def test_bad_declarations_are_refused(rlxc, old, new, message):
    model = rlxc.save(parse("g (float[n] x) => (float[n] y) { y = local.K <a = -1> (x) }"))
    path = rlxc.folder / write(rlxc, "y[0] = subgroup_sum(s[0])", "attribute a: i32 " + COPY)
    path.write_text(path.read_text().replace(old, new))
    assert message in rlxc.fails(model, "--kernel", path, "--target=vulkan", "-o", "m.rlxp")
    assert not (rlxc.folder / "m.rlxp").exists()


def test_misplaced_kernels_and_mismatched_inputs_are_refused(rlxc):
    kernel = write(rlxc, "", "input x: f32[n] input z: f32[n] output y: f32[n] launch [n] workgroup [1]")
    model = rlxc.save(parse("g (float[n] x) => (float[n] y) { z = Concat <axis = 0> (x, x) y = local.K(x, z) }"))
    assert "'z' must be f32[n]" in rlxc.fails("run", model, "--kernel", kernel, *rlxc.feed({"x": normal(3)}))
    assert "more than one kernel" in rlxc.fails(model, "--kernel", kernel, "--kernel", kernel, "-o", "m.rlxp")
    assert "is part of the model" in rlxc.fails(model, "--kernel", kernel, "-o", kernel)
    assert "only an ONNX model" in rlxc.fails(kernel, "--kernel", kernel, "-o", "m.rlxp")
    assert "its own kernels" in rlxc.fails("bench", ROOT / "tests/data/digits-v1.rlxp", "--kernel", kernel)
