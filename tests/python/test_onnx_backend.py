"""rlxc.backend, under ONNX's own runner and alone."""

import unittest
import warnings

import numpy as np
import onnx.backend.test
import pytest
import rlxc
from harness import ROOT, assert_close, normal, parse

SUM = parse("""g (float[2, 6] x, int64[1] axes, float k) => (float[a] y) {
    sums = ReduceSum<keepdims = 0>(x, axes) y = Mul(sums, k) }""")


def test_onnxs_runner_passes_cases_whose_inputs_decide_shapes_axes_and_branches():
    operators = "add|reshape_.*|slice.*|expand_.*|reduce_sum_keepdims.*|range_(float|int32)_type_[a-z]*_delta|if|tile"
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(rlxc.backend).include(f"^test_({operators})_cpu$")
    result = unittest.TestResult()
    runner.test_suite.run(result)
    assert result.errors + result.failures == []
    assert result.testsRun - len(result.skipped) >= 20


def test_a_model_is_compiled_for_each_value_of_only_the_inputs_that_need_it():
    prepared, x = rlxc.backend.prepare(SUM), normal(2, 6)
    for axis, k in [(0, 2), (1, 2), (0, 5)]:
        assert_close(prepared.run([x, np.array([axis]), np.float32(k)])["y"], x.sum(axis) * k)
    assert prepared._compiled.cache_info().currsize == 2
    with pytest.raises(rlxc.InputError, match="x, axes, k"):
        prepared.run([x])


def test_one_node_runs():
    (y,) = rlxc.backend.run_node(onnx.helper.make_node("Clip", ["x", "", "high"], ["y"]), [normal(9), np.float32(0)])
    assert_close(y, np.minimum(normal(9), 0))


def test_the_environment_picks_the_target_and_nothing_stands_in(monkeypatch):
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    monkeypatch.setenv("RLXC_TARGET", "cuda")
    with pytest.raises(rlxc.DeviceError):
        rlxc.backend.prepare(model)
    monkeypatch.setenv("RLXC_CUDA_DRIVER", str(ROOT / "build/lib/ptxsim/libcuda.so.1"))
    assert_close(rlxc.backend.run_model(model, [normal(2)])[0], -normal(2))
