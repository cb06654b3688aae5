"""Triton's matmul is the independent evidence for the layouts of mma.sync and ldmatrix, and for cp.async."""

import re
from ctypes import c_void_p

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ptxsim_driver import Gpu, status_of

triton = pytest.importorskip("triton", reason="Triton is not installed: run scripts/setup test")
tl = triton.language

TILE = 64


@triton.jit
def matmul(a, b, c, m, n, k, tile: tl.constexpr, step: tl.constexpr, b_transposed: tl.constexpr):
    rows = (tl.program_id(0) * tile + tl.arange(0, tile))[:, None]
    columns = (tl.program_id(1) * tile + tl.arange(0, tile))[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, k, step):
        across, down = (start + tl.arange(0, step))[None, :], (start + tl.arange(0, step))[:, None]
        b_offsets = columns * k + down if b_transposed else down * n + columns
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), 0.0)
        right = tl.load(b + b_offsets, (down < k) & (columns < n), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))


def compile_matmul(dtype, b_transposed):
    constants = {"tile": TILE, "step": 32, "b_transposed": b_transposed}
    types = [f"*{dtype}", f"*{dtype}", "*fp32", "i32", "i32", "i32", *["constexpr"] * 3]
    aligned = {(position,): [["tt.divisibility", 16]] for position in (0, 1, 2, 4, 5)}
    source = triton.compiler.ASTSource(matmul, dict(zip(matmul.arg_names, types, strict=True)), constants, aligned)
    target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
    compiled = triton.compile(source, target=target, options={"num_warps": 4, "num_stages": 3})
    return compiled.asm["ptx"], compiled.metadata.shared


def operand(random, shape, dtype):
    """What goes to the device, and the values that the tensor cores should see in it."""
    values = random.standard_normal(shape, np.float32)
    bits = values.view(np.uint32)
    if dtype == "fp16":
        return values.astype(np.float16), values.astype(np.float16).astype(float)
    if dtype == "bf16":
        return (bits >> 16).astype(np.uint16), (bits & 0xFFFF0000).view(np.float32).astype(float)
    return values, (bits & 0xFFFFE000).view(np.float32).astype(float)


def multiply(ptx, shared, dtype, b_transposed, m=100, n=80, k=176):
    random = np.random.default_rng(0)
    (a, a_values), (b, b_values) = operand(random, (m, k), dtype), operand(random, (k, n), dtype)
    c = np.zeros((m, n), np.float32)
    scratch = [c_void_p(), c_void_p()]  # Triton appends two pointers, which this kernel does not use.
    gpu = Gpu()
    arguments = [a, b.T.copy() if b_transposed else b, c, m, n, k, *scratch]
    gpu.run(gpu.load(ptx, "matmul"), *arguments, grid=(-(-m // TILE), -(-n // TILE)), block=128, shared=shared)
    return c, a_values @ b_values


@pytest.mark.parametrize("b_transposed", [False, True])
@pytest.mark.parametrize(
    ("dtype", "mma"),
    [("fp16", "m16n8k16.row.col.f32.f16"), ("bf16", "m16n8k16.row.col.f32.bf16"), ("fp32", "m16n8k8.row.col.f32.tf32")],
)
def test_a_pipelined_matmul_with_ragged_edges(dtype, mma, b_transposed):
    ptx, shared = compile_matmul(dtype, b_transposed)
    assert f"mma.sync.aligned.{mma}" in ptx
    assert "ldmatrix.sync.aligned.m8n8.x4.shared" in ptx
    assert ("ldmatrix.sync.aligned.m8n8.x4.trans" in ptx) == (dtype != "fp32" and not b_transposed)
    assert "cp.async.cg.shared.global" in ptx
    assert_allclose(*multiply(ptx, shared, dtype, b_transposed), atol=1e-4)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [(r"wait_group\s+2", "wait_group 3", "before its wait"), (r"bar\.sync\s+0;", "", "race")],
)
def test_a_broken_pipeline_is_caught(capfd, pattern, replacement, message):
    ptx, shared = compile_matmul("fp16", False)
    assert status_of(multiply, re.sub(pattern, replacement, ptx), shared, "fp16", False) == 719
    assert message in capfd.readouterr().err
