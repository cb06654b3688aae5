"""What ONNX's node tests leave out: hazards, symbolic extents, real sizes and ONNX Runtime's own operators."""

import itertools

import numpy as np
import onnx
import pytest
from harness import normal
from one_node import Node
from onnx import helper
from rlxc import Error

pytestmark = pytest.mark.usefixtures("private_cache")


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def test_an_index_of_minus_one_is_the_last(target):
    x = floats(1, 2, 3)
    Node("Gather", {"x": x, "i": ints(-1)}).check(floats(3), target=target)
    Node("GatherElements", {"x": x, "i": ints(-1)}).check(floats(3), target=target)
    Node("GatherND", {"x": x, "i": ints([-1])}).check(floats(3), target=target)
    Node("ScatterND", {"x": x, "i": ints([-1]), "u": floats(9)}).check(floats(1, 2, 9), target=target)
    Node("ScatterElements", {"x": x, "i": ints(-1), "u": floats(9)}).check(floats(1, 2, 9), target=target)
    Node("OneHot", {"i": ints(-1), "D": ints(3), "v": floats(0, 1)}).check(floats([0, 0, 1]), target=target)


def test_one_hot_gives_zeros_for_an_index_out_of_range(target):
    wild = ints(2, -3, 2**32, 2**63 - 1, -(2**63))
    Node("OneHot", {"i": wild, "D": ints(2), "v": floats(0, 1)}).check(np.zeros((5, 2), "f"), target=target)


def test_every_operator_that_takes_positions_refuses_those_out_of_range():
    x, image, table = normal(2, 3, 4), normal(1, 1, 2, 2), normal(5, 2)
    rows = {"x": normal(1, 1, 2, 4), "cos": table, "sin": table}
    cached = {"q": normal(1, 1, 8), "k": normal(1, 1, 8), "v": normal(1, 1, 8)}
    cached |= {"keys": normal(1, 1, 4, 8), "values": normal(1, 1, 4, 8), "last": np.int32([4]), "ALL": np.int32(4)}
    for node in (
        Node("SoftmaxCrossEntropyLoss", {"x": x[0], "c": ints(0, 4, 1)}),
        Node("ReverseSequence", {"x": x, "n": ints(1, 3, 2)}),
        Node(
            "RNN",
            {"x": x, "W": normal(1, 2, 4), "R": normal(1, 2, 2), "b": None, "n": np.int32([1, 3, 2])},
            hidden_size=2,
        ),
        Node("MaxUnpool", {"x": image, "i": ints([[[0, 1], [2, 16]]])}, kernel_shape=[2, 2], strides=[2, 2]),
        Node("RoiAlign", {"x": image, "boxes": floats([0, 0, 1, 1]), "i": ints(1)}),
        Node("TensorScatter", {"x": x, "u": x[:, :2], "i": ints(0, 2)}, opset=24),
        Node("RotaryEmbedding", rows | {"i": ints([0, -1])}, opset=23),
        Node("com.microsoft.GroupQueryAttention", cached, 3, num_heads=1, kv_num_heads=1),
    ):
        with pytest.raises(Error, match=r"out of range|indexes a table"):
            node.run()


def test_whole_powers_are_exact_and_integer_ones_wrap(target):
    n = np.arange(24, dtype=np.float32)
    Node("Pow", {"B": floats(2), "n": n}).check(2**n, target=target, tolerance=0)
    Node("Pow", {"n": n, "E": floats(4)}).check(n * n * n * n, target=target, tolerance=0)
    Node("Pow", {"n": ints(49, 1000001, 999999), "e": floats(0.5)}).check(ints(7, 1000, 999), target=target)
    bases, exponents = ints(3, 2, -1, 7), ints(70, 64, 2**62 + 1, 22)
    Node("Pow", {"b": bases, "e": exponents}).check(bases**exponents, target=target)


def test_a_mean_of_halves_does_not_overflow():
    x = np.float16([60000, 1])
    Node("Mean", {"a": x, "b": x}).check(x)


def test_a_slice_to_the_ends_of_int64_is_clamped(target):
    x = normal(7)
    inputs = {"x": x, "S": ints(2**63 - 1), "E": ints(-(2**63)), "A": ints(0), "T": ints(-1)}
    Node("Slice", inputs).check(x[::-1], target=target)


def test_resize_decides_ties_and_edges_exactly(target):
    x = np.arange(20, dtype=np.float32)
    (y,) = Node("Resize", {"x": x, "r": None, "S": floats(2)}, nearest_mode="floor").run(target)
    assert y[:4].tolist() == [0, 0, 0, 1]
    (y,) = Node("Resize", {"x": x, "r": None, "s": None, "N": ints(6)}, nearest_mode="round_prefer_ceil").run(target)
    assert y.tolist() == [1, 5, 8, 11, 15, 18]
    for mode in ("floor", "ceil"):
        symmetric = {"coordinate_transformation_mode": "half_pixel_symmetric", "nearest_mode": mode}
        Node("Resize", {"x": x[:11], "r": None, "S": floats(0.5)}, **symmetric).check(x[1:11:2], target=target)


@pytest.mark.parametrize(
    "mapping", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_every_resize_mode(mapping):
    modes = [{"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]
    modes += [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1}]
    amounts = [{"S": floats(1, 1, 2, 0.5)}, {"s": None, "N": ints(1, 2, 4, 16)}]
    if mapping == "half_pixel_symmetric":
        del modes[2:4]  # ONNX Runtime's floats just miss the whole positions, so the test above has floor and ceil.
    for mode, amount in itertools.product(modes, amounts):
        inputs = {"x": normal(1, 2, 7, 11), "r": None} | amount
        Node("Resize", inputs, coordinate_transformation_mode=mapping, **mode).check()


def test_resize_takes_a_scale_as_it_was_meant():
    Node("Resize", {"x": normal(1, 1, 10, 9), "r": None, "S": floats(1, 1, 0.7, 1 / 3)}, mode="linear").check()
    Node("Resize", {"x": normal(1, 1, 7, 11), "S": floats(1, 1, 2, 0.5)}, opset=10).check()
    Node("Upsample", {"x": normal(1, 1, 7, 11)}, opset=7, scales=[1.0, 1.0, 2.0, 3.0], mode="linear").check()


def test_average_pool_counts_its_padding_but_nothing_beyond(target):
    x, common = floats([[1, 2, 3, 4, 5]]), {"count_include_pad": 1, "strides": [2]}
    Node("AveragePool", {"x": x}, kernel_shape=[2], ceil_mode=1, **common).check(floats([[1.5, 3.5, 5]]), target=target)
    dropped = Node("AveragePool", {"x": x[..., :4]}, kernel_shape=[2], pads=[0, 1], ceil_mode=1, **common)
    dropped.check(floats([[1.5, 3.5]]), target=target)
    uneven = Node("AveragePool", {"x": x}, kernel_shape=[4], auto_pad="SAME_UPPER", **common)
    uneven.check(floats([[1.5, 3.5, 2.25]]), target=target)


@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2)), (13, 2)])
def test_the_opset_decides_the_axes_of_softmax(target, opset, axes):
    x = normal(2, 3, 4)
    Node("Softmax", {"x": x}, opset=opset).check(np.exp(x) / np.exp(x).sum(axes, keepdims=True), target=target)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_is_stable_and_ranks_nan_highest(target, largest):
    for length, k in [(11, 11), (6000, 5)]:
        x = np.round(normal(2, length))
        x[0, 3] = np.nan
        keys = np.where(np.isnan(x), np.inf, x)
        order = np.argsort(-keys if largest else keys, kind="stable")[:, :k]
        node = Node("TopK", {"x": x, "K": ints(k)}, 2, largest=largest)
        node.check(np.take_along_axis(x, order, 1), order, target=target)


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_scatters_apply_repeated_indices_in_order(target, reduction):
    rows = np.random.default_rng(0).integers(-100, 100, (2, 40, 20))
    inputs = {"x": normal(3, 100, 20), "i": rows, "u": normal(2, 40, 20)}
    Node("ScatterElements", inputs, axis=1, reduction=reduction).check(target=target)
    inputs = {"x": normal(100, 20), "i": ints([99], [3], [-1], [40], [3], [0], [7]), "u": normal(7, 20)}
    Node("ScatterND", inputs, reduction=reduction).check(target=target)


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 2], "pads": [1, 1, 1, 1]},
        {"strides": [3, 2], "dilations": [2, 3], "pads": [4, 0, 1, 3], "output_padding": [2, 1], "group": 2},
        {"strides": [2, 1], "auto_pad": "SAME_LOWER", "group": 4},
        {"strides": [5, 5]},
    ],
)
def test_transposed_convolution(attributes):
    bias = normal(3 * attributes.get("group", 1))
    Node("ConvTranspose", {"x": normal(2, 4, 7, 11), "W": normal(4, 3, 3, 4), "B": bias}, **attributes).check()


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "reflection"])
def test_grid_sample(mode, padding):
    for align in (0, 1):
        inputs = {"x": normal(2, 3, 7, 11), "grid": normal(2, 5, 7, 2)}
        Node("GridSample", inputs, mode=mode, padding_mode=padding, align_corners=align).check()


@pytest.mark.parametrize("mapping", ["half_pixel", "output_half_pixel"])
def test_roi_align_takes_as_many_samples_as_a_box_needs(target, mapping):
    """The boxes are whole, tiny, empty, reversed, over each edge, far larger than the image, and beyond it."""
    corners = [[0, 0, 22, 18], [3.1, 4.2, 3.4, 4.9], [5, 5, 5, 5], [12, 9, 2, 3], [-7.3, -5.1, 25.2, 21.7]]
    boxes = floats(*corners, [-90.5, -70.3, 130.1, 99.9], [40, 40, 70, 60])
    inputs = {"x": normal(2, 3, 9, 11), "boxes": boxes, "batch": ints(0, 1, 1, 0, 1, 0, 1)}
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    Node("RoiAlign", inputs, coordinate_transformation_mode=mapping, **attributes).check(target=target)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 7, 4), (2, 3, 11, 4)]),
        ("...ij,...jk", [(1, 3, 2, 4), (5, 1, 4, 7)]),
        ("iji,kj,k->ik", [(3, 4, 3), (7, 4), (7,)]),
        ("ab,cd->da", [(2, 3), (4, 5)]),
        ("Ba,aA", [(2, 3), (3, 5)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = {f"x{i}": normal(*shape) for i, shape in enumerate(shapes)}
    Node("Einsum", inputs, equation=equation).check(np.einsum(equation, *inputs.values()))


@pytest.mark.parametrize("length", [7, 400, 4800])
def test_fourier_transforms(length):
    x = normal(2, length, 1)
    y = np.fft.rfft(x[..., 0])
    spectrum = np.stack([y.real, y.imag], -1)
    Node("DFT", {"x": x}, onesided=1).check(spectrum)
    Node("DFT", {"x": spectrum, "N": np.int64(length)}, onesided=1, inverse=1).check(x)


@pytest.mark.parametrize("length", [48000, 2**17])
def test_long_fourier_transforms_keep_their_digits(length):
    x = normal(1, length, 2)
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1].astype(np.float64))
    Node("DFT", {"x": x}, inverse=1).check(np.stack([y.real, y.imag], -1).astype(np.float32), tolerance=2e-6)


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        (
            "RNN",
            1,
            {"activations": ["LeakyRelu", "ScaledTanh"], "activation_alpha": [0.2, 0.7], "activation_beta": [2.0]},
        ),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("GRU", 3, {"clip": 0.9}),
        ("LSTM", 4, {"clip": 1.5}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_networks_in_both_directions(op, gates, attributes):
    inputs = {"x": normal(4, 7, 3), "W": normal(2, gates * 5, 3), "R": normal(2, gates * 5, 5) / 3}
    inputs |= {"B": normal(2, gates * 10), "n": np.int32([4, 1, 2, 3, 4, 2, 1]), "h": normal(2, 7, 5)}
    if op == "LSTM":
        inputs |= {"c": normal(2, 7, 5) / 2, "P": normal(2, 15)}
    Node(op, inputs, 2 + (op == "LSTM"), hidden_size=5, direction="bidirectional", **attributes).check()


@pytest.mark.parametrize("name", ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Expm1", "Log1p"])
def test_functions_hold_their_precision_from_tiny_to_huge(name):
    sizes = np.concatenate([np.logspace(-30, 30, 241), np.linspace(0, 3, 301), [89, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    with np.errstate(all="ignore"):
        want = getattr(np, name.replace("A", "arc").lower())(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(Node(name, {"x": x}, opset=29).run()[0], want, rtol=2e-6)


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"])
def test_every_f16_rounds_to_the_nearest_narrow_float(name):
    code = getattr(onnx.TensorProto, name)
    dtype = helper.tensor_dtype_to_np_dtype(code)
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)]
    (bits,) = Node("Cast", {"x": x}, opset=24, to=code, saturate=0).run()
    np.testing.assert_array_equal(bits.view(dtype).astype("f"), x.astype(dtype).astype("f"))


def test_packed_initializers_of_odd_length():
    codes = np.arange(-7, 8).reshape(3, 5).astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    inputs = {"W": codes, "scale": normal(3, 3), "Z": codes[::-1, :3].copy()}
    Node("DequantizeLinear", inputs, axis=1, block_size=2).check()


def test_sums_of_integers_are_exact_beyond_f32():
    x = np.random.default_rng(0).integers(200, 256, (1, 128, 12, 12), dtype=np.uint8)
    Node("ConvInteger", {"x": x, "W": x.reshape(16, 128, 3, 3), "z": np.uint8(3)}, pads=[1] * 4).check()
    rows = x.reshape(9, -1)
    Node("MatMulInteger", {"x": rows, "W": rows.T.copy()}).check(rows.astype(np.int32) @ rows.T)


def test_random_numbers_follow_their_distribution_and_their_seed(target):
    x, y = (Node("RandomNormal", {}, shape=[20000], mean=3.0, scale=2.0, seed=s).run(target)[0] for s in (1.0, 2.0))
    moments = [x.mean(), x.std(), np.corrcoef(x, y)[0, 1], np.corrcoef(x[1:], x[:-1])[0, 1]]
    np.testing.assert_allclose(moments, [3, 2, 0, 0], atol=0.04)
    Node("RandomNormal", {}, shape=[20000], mean=3.0, scale=2.0, seed=1.0).check(x)
    (classes,) = Node("Multinomial", {"x": np.log(floats([1, 3, 6]))}, sample_size=10000, seed=3.0).run(target)
    np.testing.assert_allclose(np.bincount(classes[0]) / 10000, [0.1, 0.3, 0.6], atol=0.015)
    (flags,) = Node("Bernoulli", {"x": np.tile(floats(0, 0.25, 1), (5000, 1))}).run(target)
    np.testing.assert_allclose(flags.mean(0), [0, 0.25, 1], atol=0.02)


def blocked_matmul(bits, block, depth, zeros, **attributes):
    generator, blocks = np.random.default_rng(0), -(-depth // block)
    inputs = {"x": normal(2, 7, depth), "B": generator.integers(0, 256, (20, blocks, block * bits // 8), np.uint8)}
    packed = generator.integers(0, 256, (20, -(-blocks * bits // 8)), np.uint8)
    inputs |= {"S": normal(20, blocks), "Z": {"packed": packed, "real": normal(20, blocks) + 8}.get(zeros)}
    inputs |= {"g": None, "C": normal(20)}
    return Node("com.microsoft.MatMulNBits", inputs, K=depth, N=20, bits=bits, block_size=block, **attributes)


@pytest.mark.parametrize(
    "form",
    [
        (4, 32, 96, None),
        (4, 128, 200, "packed"),
        (4, 16, 64, "real"),
        (4, 16, 48, "packed"),
        (8, 32, 64, "packed"),
        (2, 32, 64, None),
    ],
)
def test_blocked_matmul(form):
    blocked_matmul(*form).check()


def test_blocked_weights_stay_packed_on_every_target(rlxc, target):
    exact, quick = blocked_matmul(4, 64, 128, "packed"), blocked_matmul(4, 64, 128, "packed", accuracy_level=4)
    exact.check(target=target)
    quick.check(*exact.run(), target=target, tolerance=1e-2)
    assert "= unpack " in rlxc(rlxc.save(onnx.load_from_string(exact.model)), "--emit=graph")


def test_onnx_runtimes_norms_and_activations():
    x, skip, gain, shift, bias = normal(2, 7, 8), normal(1, 7, 8), normal(8), normal(8) ** 2, -normal(8)
    both = ["y", "", "", "sum"]
    Node("com.microsoft.SkipLayerNormalization", {"x": x, "s": skip, "G": gain, "B": shift, "C": bias}, both).check()
    Node("com.microsoft.SkipSimplifiedLayerNormalization", {"x": x, "s": skip, "G": gain, "C": bias}, both).check()
    Node("SimplifiedLayerNormalization", {"x": x, "G": gain}, epsilon=0.1).check()
    for op in ("BiasGelu", "FastGelu"):
        Node(f"com.microsoft.{op}", {"x": x, "B": bias}).check()
    for op in ("Gelu", "QuickGelu"):
        Node(f"com.microsoft.{op}", {"x": x}).check()
    Node("com.microsoft.FusedMatMul", {"x": x, "s": skip}, transB=1, alpha=0.5).check()
    ids = np.arange(14, dtype=np.int32).reshape(2, 7)
    inputs = {"i": ids, "t": ids % 2, "W": normal(14, 8), "P": normal(9, 8), "T": normal(2, 8), "G": gain, "B": shift}
    Node("com.microsoft.EmbedLayerNormalization", inputs | {"m": np.int32(ids < 12)}, 2).check()
    codes = np.int8(normal(8, 5) * 20)
    Node("com.microsoft.DynamicQuantizeMatMul", {"x": x, "W": codes, "S": normal(5), "z": None, "B": normal(5)}).check()
    inputs = {"x": np.uint8(abs(x) * 20), "W": codes, "s": floats(0.5), "S": normal(5), "z": np.uint8([9])}
    Node("com.microsoft.MatMulIntegerToFloat", inputs).check()


@pytest.mark.parametrize(
    "mask", [None, np.int32([5, 9]), np.int32(normal(2, 9) > -0.5), np.int32(normal(2, 7, 9) > -1)]
)
def test_onnx_runtimes_attentions(mask):
    x, past, bias = normal(2, 7, 16), normal(2, 2, 2, 2, 8), normal(1, 2, 7, 9)
    inputs = {"x": x, "W": normal(16, 48) / 4, "B": normal(48), "m": mask, "past": past}
    Node("com.microsoft.Attention", inputs, 2, num_heads=2, unidirectional=int(mask is None)).check()
    inputs = {"q": x, "k": x[::-1] / 2, "v": x**2, "B": normal(48), "m": mask, "b": bias, "pk": past[0], "pv": past[1]}
    Node("com.microsoft.MultiHeadAttention", inputs, 3, num_heads=2, scale=0.3).check()


@pytest.mark.parametrize("interleaved", [0, 1])
def test_onnx_runtimes_rotary_embedding(interleaved):
    tables = {"C": np.cos(normal(20, 4)), "S": np.sin(normal(20, 4))}
    op = "com.microsoft.RotaryEmbedding"
    Node(op, {"x": normal(2, 7, 24), "p": ints(5)} | tables, interleaved=interleaved).check()
    inputs = {"x": normal(2, 3, 7, 12), "p": np.arange(14).reshape(2, 7)} | tables
    Node(op, inputs, interleaved=interleaved, rotary_embedding_dim=8, num_heads=3).check()


@pytest.mark.parametrize("attributes", [{}, {"do_rotary": 1, "local_window_size": 3}, {"softcap": 2.0}])
@pytest.mark.parametrize(("tokens", "past", "lengths"), [(7, 0, [7, 7]), (1, 11, [12, 6]), (7, 11, [18])])
def test_group_query_attention(attributes, tokens, past, lengths):
    batch = len(lengths)
    x, cache = normal(batch, tokens, 128), normal(2, batch, 2, past, 16)
    inputs = {"q": x, "k": None, "v": None} if attributes else dict(zip("qkv", np.split(x, [64, 96], 2), strict=True))
    inputs |= {"pk": cache[0], "pv": cache[1], "n": np.int32(lengths) - 1, "T": np.int32(max(lengths))}
    if "do_rotary" in attributes:
        inputs |= {"C": np.cos(normal(20, 8)), "S": np.sin(normal(20, 8))}
    Node("com.microsoft.GroupQueryAttention", inputs, 3, num_heads=4, kv_num_heads=2, **attributes).check()
