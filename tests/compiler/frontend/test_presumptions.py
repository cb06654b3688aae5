"""Valid inputs that the usual code for a model does not serve: they run in an alternative."""

import concurrent.futures
import ctypes
import subprocess

import numpy as np
import onnxruntime
import pytest
from harness import ROOT, normal, parse
from onnx.reference import ReferenceEvaluator
from rlxc import InferenceSession, InputError, ModelError, backend, compile, load

ZERO, ONE, MINUS, END = (np.int64([n]) for n in (0, 1, -1, 2**63 - 1))


def check(compiled, model, **feeds):
    expected = ReferenceEvaluator(model).run(None, feeds)
    for got, want in zip(compiled.run(feeds).values(), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def test_a_symbolic_one_broadcasts_in_every_kind_of_operator(target):
    text = """g (float[n, 2, 2] x, float[m, 2, 2] y, bool[k, 1, 1] c)
        => (float[] sum, float[] where, float[] product, float[] einsum, float[] grown, float[] own) {
        sum = Add(x, y)  where = Where(c, x, y)  product = MatMul(x, y)  own = Neg(x)
        einsum = Einsum<equation = "bij,bjk->ik">(x, y)  shape = Shape(y)  grown = Expand(x, shape) }"""
    compiled = compile(model := parse(text), target, fallback=False)
    for n, m, k in [(3, 3, 3), (1, 3, 3), (3, 1, 1), (1, 1, 3), (3, 3, 3)]:
        check(compiled, model, x=normal(n, 2, 2), y=normal(m, 2, 2) + 1, c=normal(k, 1, 1) > 0)
    for n, m, k, message in [(2, 3, 3, "the same extent wherever"), (1, 3, 2, "must be equal or 1")]:
        with pytest.raises(InputError, match=message):
            compiled.run({"x": normal(n, 2, 2), "y": normal(m, 2, 2), "c": normal(k, 1, 1) > 0})


@pytest.mark.parametrize(
    ("inputs", "step", "shapes"),
    [
        ("float[n, 3] x, float[2, 3] y", "z = Min(x, y)", [(1, 3), (2, 3)]),
        ("float[?, ?] x, float[?, ?] y", "z = Pow(x, y)", [(1, 3), (2, 1)]),
        ("float[n] x, float[m] y", "z = Sub(x, y)", [(1,), (0,)]),
        ("float[2, 2] x, float[n, m] y", "z = Gemm(x, x, y)", [(2, 2), (1, 2)]),
        ("float[2, 3] x, float[n] y", "z = PRelu(x, y)", [(2, 3), (1,)]),
        ("float[2, 3] x, float[n] y", "z = LayerNormalization(x, y)", [(2, 3), (1,)]),
        ("float[n, 1] x, float[m, 1] y", "a = Concat<axis = 0>(x, x)  z = Mul(a, y)", [(2, 1), (1, 1)]),
        ("float[b, 2, s, 4] x, float[c, h, t, s] y", "z = Attention(x, x, x, y)", [(2, 2, 3, 4), (1, 1, 1, 3)]),
        ("float[1, 2, s, 4] x, float[s, t] y", "z = Attention(x, x, x, y)", [(1, 2, 3, 4), (3, 2)]),
    ],
)
def test_other_operators_broadcast(private_cache, inputs, step, shapes):
    model = parse(f"g ({inputs}) => (float[] z) {{ {step} }}", 24)
    check(compile(model, "cpu"), model, x=np.abs(normal(*shapes[0])), y=normal(*shapes[1]))


def test_joint_extents_do_not_grow_with_depth(private_cache):
    layers = " ".join(f"a{i} = Add(x{i}, y)  x{i + 1} = Min(a{i}, z)" for i in range(40))
    model = parse(f"g (float[n] x0, float[m] y, float[k] z) => (float[] x40) {{ {layers} }}")
    check(compile(model, "cpu"), model, x0=normal(1), y=normal(5), z=normal(1) + 9)


def test_steps_after_a_selection_take_no_element_or_one(target):
    text = """g (float[3, 4] boxes, bool[3] good) => (float[] first, float[] last, float[] gaps, int64[] flat) {
        found = NonZero(good)  rows = Squeeze(found, zero)  kept = Gather(boxes, rows)  flat = Squeeze(found)
        first = Slice(kept, zero, one, zero)  last = Slice(kept, minus, end, zero)  gaps = Sub(kept, first) }"""
    compiled = compile(model := parse(text, zero=ZERO, one=ONE, minus=MINUS, end=END), target, fallback=False)
    for good in np.bool_([[1, 0, 1], [0, 1, 0], [0, 0, 0]]):
        check(compiled, model, boxes=normal(3, 4), good=good)


def test_a_position_from_a_shape_has_either_sign(target):
    text = """g (float[n] x, float[m] y) => (float[] tail, float[] head, float[] last, float[] picked) {
        n = Shape(x)  cut = Sub(n, two)  tail = Slice(x, cut, end)  head = Slice(x, zero, cut)  picked = Gather(x, cut)
        m = Shape(y)  back = Neg(m)  last = Slice(x, back, end) }"""
    compiled = compile(model := parse(text, two=2 * ONE, zero=ZERO, end=END), target, fallback=False)
    for n, m in [(8, 2), (1, 2), (8, 0)]:
        check(compiled, model, x=normal(n), y=normal(m))


def test_a_size_from_a_shape_may_be_a_reshapes_zero_or_minus_one(target):
    text = """g (float[n, 2] x, float[m] y) => (float[] z) {
        m = Shape(y)  rows = Sub(m, two)  shape = Concat<axis = 0>(rows, two)  z = Reshape(x, shape) }"""
    compiled = compile(model := parse(text, two=2 * ONE), target, fallback=False)
    for m in (5, 2, 1):
        check(compiled, model, x=normal(3, 2), y=normal(m))


SQUEEZING = """{result} = If(c) <then_branch = t () => (float[] a) {{ a = Squeeze({x}, one) }},
    else_branch = e () => (float[] b) {{ b = Identity({x}) }}>"""
IS_ONE = "s = Shape(x)  d = Gather(s, one)  c = Equal(d, one)"


def test_an_extent_or_a_value_decides_a_rank(target):
    y, z = SQUEEZING.format(result="y", x="x"), SQUEEZING.format(result="z", x="x")
    model = parse(f"g (float[b, n, 3] x) => (float[] y, float[] z) {{ {IS_ONE} {y} z = Squeeze(x) }}", one=ONE)
    compiled = compile(model, target, fallback=False)
    for shape in [(2, 2, 3), (2, 1, 3), (1, 2, 3), (1, 1, 3), (0, 2, 3)]:
        check(compiled, model, x=normal(*shape))
    model = parse(f"g (float[2, 1] x, bool c) => (float[] z) {{ {z} }}", one=ONE)
    compiled = compile(model, target, fallback=False)
    for c in (True, False):
        check(compiled, model, x=normal(2, 1), c=np.array(c))


def test_what_follows_may_take_only_the_rarer_rank(private_cache):
    body = f"{IS_ONE} {SQUEEZING.format(result='y', x='x')} z = Gemm(y, y)"
    compiled = compile(model := parse(f"g (float[2, n, 2] x) => (float[] z) {{ {body} }}", one=ONE), "cpu")
    check(compiled, model, x=normal(2, 1, 2))
    with pytest.raises(InputError, match="make the extent of axis 1 be 1"):
        compiled.run({"x": normal(2, 2, 2)})


def with_defaults():
    text = """g (float[n, 16] x, float[16, 16] w, float[m] offset, int64[1] axes) => (float[] y) {
        h = MatMul(x, w)  moved = Add(h, offset)  y = Unsqueeze(moved, axes) }"""
    return parse(text, w=normal(16, 16), offset=normal(16), axes=ZERO)


def test_an_input_with_a_default_may_be_given(target):
    compiled = compile(model := with_defaults(), target, fallback=False)
    assert [port.name for port in compiled.inputs] == ["x"]
    for given in [{}, {"offset": normal(16) + 1}, {"w": normal(16, 16).T}, {"offset": normal(1)}, {}]:
        check(compiled, model, x=normal(3, 16), **given)
    with pytest.raises(InputError, match="'axes' was compiled as a constant"):
        compiled.run({"x": normal(3, 16), "axes": ONE})


@pytest.mark.parametrize("version", [3, 10])
def test_defaults_are_those_of_onnx_runtime(private_cache, version):
    model = parse("g (float[2] x, float[2] b) => (float[2] y) { y = Add(x, b) }", 8, b=np.float32([1, 1]))
    model.ir_version = version
    ours, theirs = (session(model.SerializeToString()) for session in (InferenceSession, onnxruntime.InferenceSession))
    for ports in ("get_inputs", "get_overridable_initializers"):
        got, want = ([(p.name, p.type, p.shape) for p in getattr(session, ports)()] for session in (ours, theirs))
        assert got == want
    if version > 3:
        feeds = {"x": np.float32([1, 2]), "b": np.float32([10, 20])}
        assert ours.run(None, feeds)[0].tolist() == backend.run_model(model, feeds)[0].tolist() == [11, 22]


def test_weights_that_are_listed_as_inputs_compile_to_the_same_code(rlxc):
    listed, plain = with_defaults(), with_defaults()
    del plain.graph.input[1:]
    assert rlxc(rlxc.save(listed), "--emit=graph") == rlxc(rlxc.save(plain), "--emit=graph")


@pytest.mark.parametrize("target", ["cpu", "cuda", "vulkan"])
def test_a_package_has_the_alternatives(rlxc, target):
    text = """g (float[n, 16] x, float[m, 16] y, float[16] b) => (float[] z) {
        sum = Sum(x, y, b)  h = MatMul(sum, w)  z = Squeeze(h) }"""
    model, options = parse(text, b=normal(16), w=normal(16, 4096)), rlxc.use(target)
    rlxc(rlxc.save(model), "-o", "model.rlxp", "--arch=native", *options)
    rlxc("verify", "model.rlxp")
    sizes = [tensor["length"] for tensor in rlxc.json("inspect", "model.rlxp")["tensors"]]
    assert sum(sizes) < 1.1 * 16 * 4096 * 4  # They share the weights.
    for n, m, more in [(2, 2, {}), (1, 2, {}), (1, 1, {"b": normal(16) + 1})]:
        feeds = {"x": normal(n, 16), "y": normal(m, 16)} | more
        command = [ROOT / "build/bin/rlxc-run", "run", "model.rlxp", *rlxc.feed(feeds), "-o", "outputs.npz", *options]
        subprocess.run(command, cwd=rlxc.folder, env=rlxc.environment, check=True)
        (want,) = ReferenceEvaluator(model).run(None, feeds)
        np.testing.assert_allclose(rlxc.outputs()[0], want, atol=1e-4, strict=True)


def test_a_package_says_which_case_it_lacks(private_cache, tmp_path):
    compile(model := parse("g (float[a, b, c, d, e] x) => (float[] y) { y = Squeeze(x) }"), "cpu").save(tmp_path / "m")
    check(loaded := load(tmp_path / "m"), model, x=normal(1, 2, 1, 2, 2))
    with pytest.raises(InputError, match="run the original model"):
        loaded.run({"x": normal(1, 1, 1, 1, 1)})


def test_the_commands_use_the_alternative_that_their_inputs_need(rlxc):
    text = "g (float[n, 16] x, float[16] b) => (float[] z) { sum = Add(x, b)  z = Squeeze(sum) }"
    path, given = rlxc.save(parse(text, b=normal(16))), rlxc.feed({"b": normal(16) + 1})
    assert rlxc.json("check", path, *given)["ok"]
    assert rlxc.json("bench", path, "--runs=2", "--report=page.html")["kernels"]
    assert rlxc.json("tune", path, *given, "--budget=1")["dropped"] == 0
    feeds = rlxc.feed({"x": normal(1, 16)})
    assert rlxc.json("run", path, *feeds, "--trace=trace.json")["outputs"][0]["shape"] == [16]


def test_a_broadcast_that_cannot_stretch_adds_no_alternative(rlxc):
    text = "g (float[n] x) => (float[] y) { n = Shape(x)  rows = Slice(table, zero, n)  y = Add(x, rows) }"
    rlxc(rlxc.save(parse(text, table=normal(512), zero=ZERO)), "-o", "model.rlxp")
    assert "alternative" not in rlxc("inspect", "model.rlxp")


def test_threads_share_an_alternative(private_cache):
    compiled = compile(model := parse("g (float[n] x, float[m] y) => (float[] z) { z = Add(x, y) }"), "cpu")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check(compiled, model, x=normal(1), y=normal(n)), range(12)))


def test_an_alternative_is_not_made_from_a_file_that_has_changed(private_cache, rlxc):
    compiled = compile(path := rlxc.save(with_defaults()), "cpu")
    path.write_bytes(b"")
    check(compiled, with_defaults(), x=normal(1, 16))
    with pytest.raises((InputError, ModelError), match="changed"):
        compiled.run({"x": normal(1, 16), "offset": normal(16)})


class Tensor(ctypes.Structure):
    _fields_ = (
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("buffer", ctypes.c_void_p),
    )


def test_c_callers_give_optional_inputs_after_the_others(private_cache, tmp_path):
    text = "g (int8[2] x, int8[2] a, int8[2] b) => (int8[] y) { p = Mul(x, a)  y = Add(p, b) }"
    compile(parse(text, a=np.int8([1, 1]), b=np.int8([0, 0])), "cpu").save(tmp_path / "m")
    library = ctypes.CDLL(ROOT / "build/lib/librlxc_runtime.so")
    model, context, buffer, count = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
    assert library.rlxc_model_load(bytes(tmp_path / "m"), None, ctypes.byref(model)) == 0
    assert library.rlxc_context_create(model, ctypes.byref(context)) == 0
    library.rlxc_model_optional_inputs.restype = ctypes.POINTER(ctypes.c_int * 3)
    dtype = library.rlxc_model_optional_inputs(model, ctypes.byref(count)).contents[2]  # It follows the name.
    assert count.value == 2
    shape, values = np.int64([2]), np.int8([3, 4])
    assert library.rlxc_buffer_wrap(model, ctypes.c_uint64(values.ctypes.data), count, ctypes.byref(buffer)) == 0
    on_host = Tensor(dtype, 1, shape.ctypes.data, values.ctypes.data)
    in_buffer = Tensor(dtype, 1, shape.ctypes.data, None, buffer)
    for optional, expected in [([on_host], [9, 16]), ([Tensor(), in_buffer], [6, 8]), ([], [3, 4])]:
        inputs, output = (Tensor * (1 + len(optional)))(on_host, *optional), Tensor()
        counts = ctypes.c_size_t(len(inputs)), ctypes.c_size_t(1)
        assert library.rlxc_context_run(context, inputs, counts[0], ctypes.byref(output), counts[1]) == 0
        assert list(ctypes.string_at(output.data, 2)) == expected
    library.rlxc_context_free(context), library.rlxc_buffer_free(buffer), library.rlxc_model_free(model)
