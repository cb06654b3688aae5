"""ONNX's own node tests, for every operator that docs/onnx.md lists. A case is right or refused, never wrong."""

import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import ROOT
from onnx.backend.test.case.node import collect_testcases

LISTED = re.search(r"## Operators\n(.*?)\n##", (ROOT / "docs/onnx.md").read_text(), re.DOTALL)[1]
OPERATORS = sorted(set(re.findall(r"`([A-Z]\w+)`", LISTED)))

# The limits that docs/onnx.md states. Any other refusal is a failure.
LIMITS = (
    "ONNX element type",
    "not a plain number",
    "not a tensor of known rank",
    "operators that rlxc does not support",
    "not available in f64",
    "training_mode off",
    "no Indices output",
    "no softcap, window",
    "a constant whole exponent",
)

# ONNX's reference counts the part of a window that lies beyond even the padding. ONNX Runtime and rlxc do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    by_operator = defaultdict(list)
    for case in found:
        if len(case.model.graph.node) == 1:
            by_operator[case.model.graph.node[0].op_type].append(case)
    return by_operator


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def run_case(rlxc, case):
    """Whether it ran. An input that rlxc needs at compile time is made a constant."""
    model, (inputs, expected) = case.model, case.data_sets[0]
    feeds = {info.name: as_array(value) for info, value in zip(model.graph.input, inputs, strict=True)}
    if not all(isinstance(array, np.ndarray | np.generic) and array.dtype.isbuiltin == 1 for array in feeds.values()):
        return False
    if model.graph.node[0].op_type in ("Dropout", "If", "Range"):
        model.graph.initializer.extend(onnx.numpy_helper.from_array(feeds.pop(name), name) for name in list(feeds))
    model.opset_import[0].version = max(model.opset_import[0].version, 7)
    if case.name == DISPUTED:
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    while True:
        result = rlxc.call("run", rlxc.save(model), *rlxc.feed(feeds), "-o", "outputs.npz")
        needed = re.search(r"the values of input '(\w+)' decide", result.stderr)
        if not needed:
            break
        model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(needed[1]), needed[1]))
    if result.returncode == 1 and any(limit in result.stderr for limit in LIMITS):
        return False
    assert result.returncode == 0, f"{case.name}: {result.stderr}"
    for got, want in zip(rlxc.outputs(), map(as_array, expected), strict=True):
        want = want.astype(np.float32) if want.dtype.name == "bfloat16" else want
        # The expected f16 values carry the rounding of every step, where rlxc rounds once.
        rtol, atol = (case.rtol, case.atol) if want.dtype != np.float16 else (2**-8, 2**-10)
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=case.name, strict=True)
    return True


@pytest.mark.parametrize("operator", OPERATORS)
def test_operator(rlxc, cases, operator):
    assert sum(run_case(rlxc, case) for case in cases[operator]) > 0


def test_every_operator_is_listed():
    sources = "".join(path.read_text() for path in (ROOT / "compiler/frontend/onnx").glob("*_operators.cpp"))
    assert sorted([*re.findall(r'\{"([A-Z]\w+)",', sources), "If"]) == OPERATORS
