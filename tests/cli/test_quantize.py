"""`--quantize` on models that are not a language model's own files."""

import gguf
import numpy as np
import pytest
from harness import assert_close, normal, parse
from rlxc import compile

NODES = "a = MatMul(x, w) b = Relu(a) c = Gemm<transB = 1>(b, w) d = MatMul(c, w) y = MatMul(d, v) z = MatMul(y, u)"


def rounded(rows, kind):
    kind = gguf.GGMLQuantizationType[kind.upper()]
    return gguf.dequantize(gguf.quantize(np.ascontiguousarray(rows, np.float32), kind), kind)


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
@pytest.mark.parametrize(("name", "dtype", "tolerance"), [("float", np.float32, 1e-4), ("float16", np.float16, 5e-3)])
def test_matrices_are_rounded_along_their_sums(rlxc, kind, name, dtype, tolerance):
    w, v, u = ((0.1 * normal(*shape)).astype(dtype) for shape in [(64, 96), (96, 40), (40, 7)])
    path = rlxc.save(parse(f"g ({name}[n, 64] x) => ({name}[] z) {{ {NODES} }}", w=w, v=v, u=u))
    rlxc(path, "--quantize", kind, "--precision=f32", "-o", "exact.rlxp")
    rlxc(path, "--quantize", kind, "-o", "bytes.rlxp")
    for rows in (1, 19):
        x, down = normal(rows, 64).astype(dtype), rounded(w.T, kind).T
        want = np.maximum(x @ down, 0) @ rounded(w, kind).T @ down @ rounded(v.T, kind).T @ u
        for package, limit in [("exact.rlxp", tolerance), ("bytes.rlxp", 3e-2)]:  # The second rounds activations too.
            (got,) = rlxc.run(package, {"x": x})
            assert got.dtype == dtype
            assert np.linalg.norm(got - want) < limit * np.linalg.norm(want)


def test_an_alternative_is_rounded_too(rlxc):
    w = normal(64, 8)
    model = parse("g (float[n, 64] x, float[m, 64] b) => (float[] y) { a = Add(x, b) y = MatMul(a, w) }", w=w)
    rlxc(rlxc.save(model), "--quantize=q4_0", "--precision=f32", "-o", "model.rlxp")
    for x, b in [(normal(3, 64), normal(3, 64)), (normal(3, 64), normal(1, 64)), (normal(1, 64), normal(3, 64))]:
        assert_close(rlxc.run("model.rlxp", {"x": x, "b": b})[0], (x + b) @ rounded(w.T, "q4_0").T)


def test_python_rounds_a_model_in_memory():
    x, w = normal(3, 64), normal(64, 8)
    model = parse("g (float[n, 64] x) => (float[] y) { y = MatMul(x, w) }", w=w)
    compiled = compile(model, "cpu", quantize="q4_0", precision="f32", cache=False)
    assert_close(compiled.run({"x": x})["y"], x @ rounded(w.T, "q4_0").T)


@pytest.mark.parametrize(
    ("w", "problem"),
    [(normal(40, 8), "no matrix of floats"), (np.full((32, 8), np.inf, np.float32), "cannot quantize")],
)
def test_a_model_that_cannot_be_rounded_is_refused(rlxc, w, problem):
    model = parse(f"g (float[n, {len(w)}] x) => (float[] y) {{ y = MatMul(x, w) }}", w=w)
    assert problem in rlxc.fails(rlxc.save(model), "--quantize=q8_0", "-o", "model.rlxp")
