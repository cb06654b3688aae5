"""Ways in which ONNX runtimes have silently given wrong numbers. Each test is one model, to keep the kernels few."""

import itertools
import locale
import math
import subprocess
from fractions import Fraction

import numpy as np
import pytest
from harness import normal, parse
from rlxc import Error, compile

HALF = Fraction(1, 2)


@pytest.fixture(params=["cpu", "cuda", "vulkan"])
def target(request, in_process):
    in_process(request.param)
    return request.param


def run(target, text, feeds, opset=23, **weights):
    return list(compile(parse(text, opset, **weights), target, fallback=False).run(feeds).values())


def test_nan_passes_relu_and_clip_and_is_the_first_extreme(target):
    text = """g (float[m, n] x) => (float[] relu, float[] clip, int64[] highest, int64[] lowest)
        <float low = {-1}, float high = {1}> {
        relu = Relu(x)  clip = Clip(x, low, high)
        highest = ArgMax<axis = 1, keepdims = 0>(x)  lowest = ArgMin<axis = 1, keepdims = 0>(x) }"""
    model = compile(parse(text), target, fallback=False)
    for n in (3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33):
        later = np.triu(np.ones((n, n), bool))  # Row i has ties, or NaNs, from column i on.
        x = np.concatenate([np.where(later, fill, np.tanh(normal(n, n))) for fill in (np.nan, 2, -2)])
        expected = np.maximum(x, 0), np.clip(x, -1, 1), x.argmax(1), x.argmin(1)
        for got, want in zip(model.run({"x": x}).values(), expected, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("known", ["when it runs", "as weights", "as scalars"])
def test_integer_division_truncates_and_never_traps(target, known):
    lowest = -(2**31)
    a, b = np.int32([-11, -7, 7, 5, lowest]), np.int32([3, 3, -3, 0, -1])
    parts = np.split(np.arange(5), 5 if known == "as scalars" else 1)
    values = {f"{name}{i}": x[part] for i, part in enumerate(parts) for name, x in (("a", a), ("b", b))}
    feeds, weights = (values, {}) if known == "when it runs" else ({}, values)
    ops = {"d": "Div", "m": "Mod", "f": "Mod<fmod = 1>"}
    nodes = {f"{name}{i}": f"{op}(a{i}, b{i})" for name, op in ops.items() for i in range(len(parts))}
    body = " ".join(f"{name} = {call}" for name, call in nodes.items())
    inputs = ", ".join(f"int32[5] {name}" for name in feeds)
    text = f"g ({inputs}) => (int32[] y) {{ {body} y = Concat<axis = 0>({', '.join(nodes)}) }}"
    (y,) = run(target, text, feeds, **weights)
    assert y.reshape(3, 5).tolist() == [[-3, -2, -2, -1, lowest], [1, 2, -2, 0, 0], [-2, -1, 1, 0, 0]]


def test_an_integer_to_a_fractional_power_is_truncated_rightly(target):
    roots = np.arange(2, 2000) * 499
    cases = [(roots**2, 0.5, roots), (roots**2 - 1, 0.5, roots - 1), ((roots // 499) ** 4, 0.75, (roots // 499) ** 3)]
    cases += [(np.int64([0, 1]), 0.5, [0, 1]), (np.int64([1, 4]), -0.5, [1, 0])]
    x, e, want = (np.concatenate([np.broadcast_to(case[i], len(case[0])) for case in cases]) for i in range(3))
    (y,) = run(target, "g (int64[n] x, float[n] e) => (int64[] y) { y = Pow(x, e) }", {"x": x, "e": np.float32(e)})
    np.testing.assert_array_equal(y, want)


def test_empty_axes_reduce_everything_or_nothing(target):
    text = """g (float[2, 2] x) => (float[] all, float[] none) {
        all = ReduceSum(x, axes)  none = ReduceSum<noop_with_empty_axes = 1>(x, axes) }"""
    results = run(target, text, {"x": np.float32([[1, 2], [3, 4]])}, axes=np.int64([]))
    assert [y.tolist() for y in results] == [[[10]], [[1, 2], [3, 4]]]


def test_attention_takes_an_empty_past_and_gives_zeros_for_a_hidden_row(target):
    text = """g (float[1, 1, 2, 4] x, bool[2, 2] mask, float[1, 1, n, 4] past) => (float[] y, float[] keys) {
        y, keys, values = Attention(x, x, x, mask, past, past) }"""
    x = normal(1, 1, 2, 4)
    y, keys = run(target, text, {"x": x, "mask": np.bool_([[0, 0], [0, 1]]), "past": normal(1, 1, 0, 4)})
    np.testing.assert_array_equal(keys, x)
    np.testing.assert_allclose(y, x * np.float32([[0], [1]]), rtol=1e-6)


def test_constant_indices_count_from_the_end(target):
    text = """g (float[3] x, float[2] hot) => (float[] y)
        <int64[1] last = {-1}, int64[1, 1] path = {-1}, int64[1] axis = {0}, int64 depth = {3}, float[1] nine = {9}> {
        a = Gather(x, last)  b = GatherElements(x, last)  c = GatherND(x, path)  d = ScatterND(x, path, nine)
        row = OneHot(last, depth, hot)  e = Squeeze(row, axis)
        f = Slice(x, last, most, axis, last)  g = Slice(x, last, least, axis, last)  h = Slice(x, least, most)
        y = Concat<axis = 0>(a, b, c, d, e, f, g, h) }"""
    feeds = {"x": np.float32([1, 2, 3]), "hot": np.float32([0, 1])}
    (y,) = run(target, text, feeds, most=np.int64([2**63 - 1]), least=np.int64([-(2**63)]))
    assert y.tolist() == [3, 3, 3, *[1, 2, 9], *[0, 0, 1], *[3, 2, 1], *[1, 2, 3]]


def test_an_index_out_of_range_is_an_error_that_names_its_node(target):
    steps = {
        "Gather": "Gather(x, {})",
        "GatherElements": "GatherElements<axis = 1>(x, {})",
        "ScatterElements": "ScatterElements(x, {}, one)",
        "GatherND": "GatherND(x, {})",
        "ScatterND": "ScatterND(x, {}, lone)",
    }
    inputs = ", ".join(f"int64[1, 2] {name}" for name in steps)
    nodes = " ".join(
        f"i{name} = Neg({name}) [{name}] y{name} = {step.format('i' + name)}" for name, step in steps.items()
    )
    text = f"g (float[3, 3] x, {inputs}) => ({', '.join(f'float[] y{name}' for name in steps)}) {{ {nodes} }}"
    model = compile(parse(text, one=np.float32([[1, 1]]), lone=np.float32([1])), target, fallback=False)
    good = {"x": normal(3, 3)} | {name: np.int64([[3, -2]]) for name in steps}
    for name, index in itertools.product(steps, (3, -4, 2**32, 2**63 - 1)):
        with pytest.raises(Error, match=f"node '{name}': the index {index} is out of range for 3 entries"):
            model.run(good | {name: -np.int64([[0, index]])})
    assert model.run(good)["yGatherND"] == good["x"][0, 2]


def test_a_loss_refuses_a_class_out_of_range_unless_it_is_ignored(target):
    text = "g (float[2, 4] x, int64[2] c) => (float y) { y = NegativeLogLikelihoodLoss<ignore_index = -100>(x, c) }"
    model, x = compile(parse(text), target, fallback=False), normal(2, 4)
    for wrong in (4, -1):
        with pytest.raises(Error, match=f"the index {wrong} is"):
            model.run({"x": x, "c": np.int64([-100, wrong])})
    assert model.run({"x": x, "c": np.int64([-100, 3])})["y"] == -x[1, 3]


def test_only_the_branch_that_runs_has_its_indices_checked(target):
    text = """g (float[3] x, bool which, int64[1] i) => (float[] y) <int64[1] far = {7}> { y = If(which) <
        then_branch = a () => (float[] z) { z = Gather(x, far) },
        else_branch = b () => (float[] z) { z = Gather(x, i) }> }"""
    model, x = compile(parse(text), target, fallback=False), normal(3)
    with pytest.raises(Error, match="the index 7 is"):
        model.run({"x": x, "which": np.array(True), "i": np.int64([9])})
    with pytest.raises(Error, match="holds 9"):
        model.run({"x": x, "which": np.array(False), "i": np.int64([9])})
    assert model.run({"x": x, "which": np.array(False), "i": np.int64([1])})["y"] == x[1]


def test_a_run_with_a_bad_index_writes_no_file(rlxc):
    path = rlxc.save(parse("g (float[3] x, int64[1] i) => (float[] y) { j = Neg(i)  y = Gather(x, j) }"))
    assert "the index -5 is" in rlxc.fails("run", path, *rlxc.feed({"x": normal(3), "i": [5]}), "-o", "y.npz")
    assert not (rlxc.folder / "y.npz").exists()


def test_a_nan_score_makes_attention_nan(target):
    x = normal(1, 1, 3, 8)
    q = x.copy()
    q[0, 0, 1, 0] = np.nan
    text = "g (float[1, 1, 3, 8] q, float[1, 1, 3, 8] x) => (float[] y) { y = Attention(q, x, x) }"
    (y,) = run(target, text, {"q": q, "x": x})
    assert np.isnan(y[0, 0]).tolist() == [[False] * 8, [True] * 8, [False] * 8]


def test_an_infinity_reaches_only_its_own_results_of_a_transposed_convolution(target):
    geometries = [(3, 2, 1), (2, 1, 2), (3, 2, 2), (4, 3, 2), (1, 3, 1), (5, 4, 6)]  # Taps, stride and dilation.
    nodes = " ".join(
        f"y{i} = ConvTranspose<strides = [{stride}], dilations = [{dilation}]>(x, w{i})"
        for i, (_, stride, dilation) in enumerate(geometries)
    )
    weights = {f"w{i}": np.arange(1, taps + 1, dtype="f").reshape(1, 1, -1) for i, (taps, *_) in enumerate(geometries)}
    outputs = ", ".join(f"float[] y{i}" for i in range(len(geometries)))
    x = np.float32([1, np.inf, 3, 4, 5])
    results = run(target, f"g (float[1, 1, 5] x) => ({outputs}) {{ {nodes} }}", {"x": x[None, None]}, **weights)
    for y, (taps, stride, dilation) in zip(results, geometries, strict=True):
        want = np.zeros(4 * stride + (taps - 1) * dilation + 1)
        for pixel, tap in itertools.product(range(5), range(taps)):
            want[pixel * stride + tap * dilation] += x[pixel] * (tap + 1)
        assert y[0, 0].tolist() == want.tolist()


def test_resampling_reads_no_nan_from_beyond_its_reach(target):
    text = """g (float[2, 1, 8, 8] x, float[2, 1, 2, 2] grid, float[3, 4] boxes, int64[3] images)
        => (float[] sampled, float[] adaptive, float[] fixed, float[] shrunk) <int64[4] size = {2, 1, 8, 3}> {
        sampled = GridSample(x, grid)
        adaptive = RoiAlign(x, boxes, images)
        fixed = RoiAlign<sampling_ratio = 2>(x, boxes, images)
        shrunk = Resize<mode = "linear", antialias = 1>(x, , , size) }"""
    x = np.ones((2, 1, 8, 8), "f")
    x[0, 0, 0, 0] = x[0, 0, 7, 7] = np.nan
    boxes = np.float32([[3, 3, 6, 6], [0, 0, 8, 8], [-9, -9, -5, -5]])
    feeds = {"x": x, "grid": np.float32([[[[-3, -3], [0, 0]]]] * 2), "boxes": boxes, "images": np.int64([0, 1, 0])}
    sampled, adaptive, fixed, shrunk = run(target, text, feeds)
    assert sampled.ravel().tolist() == [0, 1, 0, 1]
    np.testing.assert_allclose([adaptive.ravel(), fixed.ravel()], [[1, 1, 0]] * 2, rtol=1e-6)
    assert np.argwhere(np.isnan(shrunk)).tolist() == [[0, 0, 0, 0], [0, 0, 7, 2]]


def test_every_pair_of_nearest_resize_modes_is_exact(target):
    mappings = {
        "half_pixel": lambda i, scale, size: (i + HALF) / scale - HALF,
        "pytorch_half_pixel": lambda i, scale, size: (i + HALF) / scale - HALF,
        "half_pixel_symmetric": lambda i, scale, size: 10 * (1 - size / (20 * scale)) + (i + HALF) / scale - HALF,
        "align_corners": lambda i, scale, size: i * 19 / (20 * scale - 1),
        "asymmetric": lambda i, scale, size: i / scale,
    }
    roundings = {
        "round_prefer_floor": lambda x: math.ceil(x - HALF),
        "round_prefer_ceil": lambda x: math.floor(x + HALF),
        "floor": math.floor,
        "ceil": math.ceil,
    }
    amounts = {"twice": Fraction(2), '"", six': Fraction(6, 20)}
    nodes, expected = {}, []
    for mapping, rounding, (amount, scale) in itertools.product(mappings, roundings, amounts.items()):
        modes = f'coordinate_transformation_mode = "{mapping}", nearest_mode = "{rounding}"'
        nodes[f"y{len(nodes)}"] = f'Resize<{modes}>(x, "", {amount})'
        size = int(20 * scale)
        expected += [min(max(roundings[rounding](mappings[mapping](i, scale, size)), 0), 19) for i in range(size)]
    body = " ".join(f"{name} = {call}" for name, call in nodes.items())
    text = f"g (float[20] x) => (float[] y) {{ {body} y = Concat<axis = 0>({', '.join(nodes)}) }}"
    (y,) = run(target, text, {"x": np.arange(20, dtype="f")}, twice=np.float32([2]), six=np.int64([6]))
    assert y.tolist() == expected


@pytest.fixture
def use_decimal_comma(tmp_path, monkeypatch):
    """A function that puts the process in a locale made here, since a machine may have none but C."""
    (tmp_path / "ascii").write_text(
        "<code_set_name> ASCII\nCHARMAP\n" + "".join(f"<U{i:04X}> \\x{i:02x}\n" for i in range(128)) + "END CHARMAP\n"
    )
    (tmp_path / "source").write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n')
    # It warns of the categories that are left out.
    subprocess.run(["localedef", "-c", "-f", "./ascii", "-i", "./source", "./comma"], cwd=tmp_path, capture_output=True)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    yield lambda: locale.setlocale(locale.LC_NUMERIC, "comma")
    locale.setlocale(locale.LC_NUMERIC, "C")


def test_a_decimal_comma_changes_no_kernel_and_no_constant(target, use_decimal_comma, tmp_path):
    constants = {f"c{i}": np.float32([x]) for i, x in enumerate([1234.5, 1e-12, np.inf, np.nan])}
    text = f"g (float[1] x) => (float[] y) {{ all = Concat<axis = 0>({', '.join(constants)}) y = Mul(all, x) }}"

    def package():
        model = compile(parse(text, **constants), target, fallback=False, cache=False)
        np.testing.assert_array_equal(model.run({"x": np.float32([1])})["y"], np.concatenate([*constants.values()]))
        model.save(tmp_path / "model.rlxp")
        return (tmp_path / "model.rlxp").read_bytes()

    plain = package()
    use_decimal_comma()
    assert locale.str(0.5) == "0,5"
    assert package() == plain
