"""The simulator gives right results on PTX from nvcc."""

import math
from ctypes import c_float

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ptxsim_driver import Gpu, nvcc_ptx


@pytest.fixture
def random():
    return np.random.default_rng(0)


def run(name, *arguments, **shape):
    gpu = Gpu()
    gpu.run(gpu.load(nvcc_ptx(), name), *arguments, **shape)


def test_a_grid_stride_loop_ends_mid_warp(random):
    x, y = random.standard_normal((2, 1003), np.float32)
    expected = y + 0.5 * x
    run("scale_and_add", x, y, c_float(0.5), x.size, grid=3, block=50)
    assert_array_equal(y, expected)


def test_a_matmul_tiled_through_shared_memory(random):
    m, n, k = 128, 192, 80
    a, b = random.standard_normal((k, m), np.float32), random.standard_normal((k, n), np.float32)
    c = np.zeros((m, n), np.float32)
    run("matmul", a, b, c, m, n, k, grid=(3, 2), block=(16, 16))
    assert_allclose(c, a.T.astype(float) @ b, atol=5e-5)


def test_a_half_precision_softmax_with_shuffles_and_dynamic_shared_memory(random):
    x = random.normal(0, 3, (5, 333)).astype(np.float16)
    y = np.zeros_like(x)
    run("softmax", x, y, 333, grid=5, block=128, shared=16)
    powers = np.exp(x.astype(float))
    assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=5e-4, atol=2**-25)


def test_a_histogram_with_shared_and_global_atomics(random):
    data, counts = random.integers(0, 256, 100_000, np.uint8), np.zeros(256, np.int32)
    run("histogram", data, counts, data.size, grid=64, block=256)
    assert_array_equal(counts, np.bincount(data))


def test_lanes_reconverge_after_a_loop_of_uneven_length():
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    starts, sums = np.arange(128) + 2**33, np.zeros((4, 32), np.int32)
    run("collatz_prefix_sums", starts, sums, grid=2, block=64)
    assert_array_equal(sums, np.reshape([steps(n) for n in starts.tolist()], (4, 32)).cumsum(1))


def test_an_insertion_sort_in_local_memory(random):
    rows = random.integers(-30000, 30000, (80, 24), np.int16)
    expected = np.sort(rows)
    assert "st.local" in nvcc_ptx()
    run("sort_rows", rows, grid=2, block=40)
    assert_array_equal(rows, expected)


def test_compaction_by_ballot(random):
    x = random.integers(-9, 9, (6, 32), np.int32)
    kept, counts = np.zeros_like(x), np.zeros(2, np.int32)
    run("keep_positive", x, kept, counts, grid=2, block=96)
    assert [row[row != 0].tolist() for row in kept] == [row[row > 0].tolist() for row in x]
    assert_array_equal(counts, (x > 0).reshape(2, -1).sum(1))


@pytest.mark.parametrize(("name", "dtype"), [("functions_f32", np.float32), ("functions_f64", np.float64)])
def test_the_math_library(random, name, dtype):
    x, y = random.normal(0, 4, 512).astype(dtype), np.zeros((512, 8), dtype)
    run(name, x, y, grid=4, block=128)
    v = x.astype(float)
    erf = [math.erf(value) for value in v]
    expected = [np.exp(v), np.log(abs(v)), np.tanh(v), erf, np.sqrt(abs(v)), 1 / v, np.floor(v), np.fmod(v, 0.75)]
    assert_allclose(y.T, expected, rtol=3 * np.finfo(dtype).eps)


def test_integer_arithmetic(random):
    x, y = random.integers(-(2**31), 2**31, (2, 256), np.int32)
    y[::2] >>= 20
    results = np.zeros((256, 8), np.int64)
    run("integers", x, y, results, grid=2, block=128)

    def divide(a, b):
        return (a - np.fmod(a, b)) // b

    a, b = x.astype(np.int64), y.astype(np.int64)
    dot = (x.view(np.int8).astype(int) * y.view(np.int8)).reshape(-1, 4).sum(1) + 5
    expected = [divide(a, b), np.fmod(a, b), divide(a, 7), a % 2**32 % 1000, divide(a * b, 12345), dot, a >> (b & 31)]
    assert_array_equal(results.T, [*expected, (a >> 8).astype(np.int8)])
