"""What ONNX Runtime's quantizers write. Weights stay within 7 bits here, since its sums may saturate on more."""

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import normal, parse
from one_node import Node
from onnx import helper
from onnxruntime import quantization
from rlxc import Error, compile

pytestmark = pytest.mark.usefixtures("private_cache")
BYTE_TYPES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def codes(dtype, *shape, bits=8):
    low = -(1 << bits - 1) if dtype == np.int8 else 0
    return np.random.default_rng(sum(shape)).integers(low, low + (1 << bits), shape, dtype)


def parameters(name, scale, zero):
    return {f"{name}_SCALE": np.float32(scale), f"{name}_ZERO": zero}


def quantized(name, x, scale, zero):
    return {name: x} | parameters(name.upper(), scale, x.dtype.type(zero))


def microsoft(op, *arguments, **attributes):
    return Node(f"com.microsoft.{op}", *arguments, **attributes)


@BYTE_TYPES
def test_operators_between_a_dequantization_and_a_quantization(dtype):
    x, other = quantized("x", codes(dtype, 2, 6, 7, 5), 0.03, 40), quantized("w", codes(dtype, 6, 1, 5), 0.02, 9)
    result, unit = parameters("Y", 0.047, dtype(21)), parameters("Y", 1 / 256, dtype(np.iinfo(dtype).min))
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
    for node in [
        microsoft("QLinearAdd", x | other | result),
        microsoft("QLinearMul", x | other | result),
        microsoft("QLinearSigmoid", x | unit),
        microsoft("QLinearLeakyRelu", x | result, alpha=0.2),
        microsoft("QLinearWhere", {"c": normal(7, 5) > 0} | x | other | result),
        microsoft("QLinearConcat", result | x | quantized("v", codes(dtype, 2, 3, 7, 5), 0.047, 21), axis=1),
        *(microsoft("QLinearGlobalAveragePool", x | result, channels_last=last) for last in (0, 1)),
        *(microsoft("QLinearAveragePool", x | result, channels_last=last, **window) for last in (0, 1)),
    ]:
        node.check(steps=1)
    microsoft("NhwcMaxPool", {"x": x["x"]}, **window).check()


@pytest.mark.parametrize("version", [11, 13])
def test_softmax_follows_the_opset_that_it_names(version):
    inputs = quantized("x", codes(np.uint8, 2, 3, 4), 0.02, 100) | parameters("Y", 1 / 256, np.uint8(0))
    microsoft("QLinearSoftmax", inputs, axis=1, attributes={"opset": version}).check(steps=1)


@BYTE_TYPES
def test_products(dtype):
    x = quantized("x", codes(dtype, 7, 22), 0.03, 40)
    weights = {"W": codes(np.int8, 5, 22, bits=7)} | parameters("W", abs(normal(5)) / 50, np.zeros(5, np.int8))
    inputs, result = x | weights | {"B": np.int32(normal(5) * 999)}, parameters("Y", 0.2, dtype(21))
    microsoft("QGemm", inputs, transB=1, alpha=0.5).check()
    microsoft("QGemm", inputs | {"x": x["x"].T.copy()} | result, transA=1, transB=1).check(steps=1)
    image = x | {"x": codes(dtype, 1, 7, 6, 11)} | weights | {"W": weights["W"].reshape(5, 11, 2, 1)}
    microsoft("QLinearConv", image | result, channels_last=1).check(steps=1)


def test_the_layers_of_a_transformer():
    inputs = {"x": codes(np.uint8, 2, 7, 8), "W": codes(np.int8, 8, 24, bits=7), "B": normal(24)}
    inputs |= {"s": np.float32(0.01), "S": abs(normal(24)) / 50, "m": np.int32([7, 4]), "z": np.uint8(120)}
    inputs["Z"] = codes(np.int8, 24, bits=3)
    microsoft("QAttention", inputs, num_heads=2).check()
    with_past = inputs | {"m": None, "past": normal(2, 2, 2, 3, 4)}
    microsoft("QAttention", with_past, 2, num_heads=2, unidirectional=1).check()

    ids, shapes = (
        np.arange(14, dtype=np.int32).reshape(2, 7),
        {"W": (14, 8), "P": (9, 8), "T": (2, 8), "G": [8], "B": [8]},
    )
    inputs = {"i": ids, "t": ids % 2} | {name: codes(np.uint8, *shape) for name, shape in shapes.items()}
    inputs |= {"m": np.int32(ids < 12)} | {f"S{i}": np.float32(0.01 * (i + 1)) for i in range(5)}
    microsoft("QEmbedLayerNormalization", inputs | {f"Z{i}": np.uint8(100 + i) for i in range(5)}, 2).check()


@pytest.mark.parametrize("per_gate", [(), (24,)])
def test_a_dynamically_quantized_lstm(per_gate):
    inputs = {"x": normal(7, 1, 5), "W": codes(np.int8, 2, 5, 24, bits=7), "R": codes(np.int8, 2, 6, 24, bits=7)}
    inputs |= {"B": normal(2, 48), "lengths": None, "h": normal(2, 1, 6), "c": None, "P": None}
    for name in "WR":
        inputs |= parameters(name, abs(normal(2, *per_gate)) / 60, np.zeros((2, *per_gate), np.int8))
    microsoft("DynamicQuantizeLSTM", inputs, 3, hidden_size=6, direction="bidirectional").check(tolerance=1e-4)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bitsandbytes_weights(quant_type):
    inputs = {"x": normal(2, 7, 21), "W": codes(np.uint8, 116), "S": abs(normal(15))}
    microsoft("MatMulBnb4", inputs, K=21, N=11, block_size=16, quant_type=quant_type).check()


def test_a_lookup_in_a_table_of_blocks():
    ids, int4 = np.int64([[3, -1, 0], [17, 3, 9]]), helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    nibbles = codes(np.int8, 20, 40, bits=4).astype(int4)
    for axis, blocks in [(1, (20, 3)), (0, (2, 40))]:
        inputs = {"W": nibbles, "i": ids, "S": normal(*blocks), "Z": codes(np.int8, *blocks, bits=4).astype(int4)}
        microsoft("GatherBlockQuantized", inputs, block_size=16, quantize_axis=axis).check()
    for zeros in (None, codes(np.uint8, 20, 2)):
        inputs = {"W": codes(np.uint8, 20, 24), "i": ids, "S": normal(20, 3), "Z": zeros}
        microsoft("GatherBlockQuantized", inputs, block_size=16).check()


def test_parameters_for_each_channel_are_refused_where_there_is_one_for_each_tensor():
    inputs = quantized("x", codes(np.uint8, 3, 3), 1, 0) | parameters("Y", normal(3), np.uint8(0))
    with pytest.raises(Error, match="one scale and one zero point"):
        microsoft("QLinearSigmoid", inputs).run()


NETWORK = parse(
    """g (float[n, 3, 14, 14] x) => (float[n, 10] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, stem, bias)
        b = Relu(a)
        c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
        d = Conv<group = 20, pads = [1, 1, 1, 1]>(c, depthwise)
        e = Conv<group = 2, pads = [1, 1, 1, 1]>(d, grouped, bias)
        f = Add(e, c)
        g = GlobalAveragePool(f)
        h = Flatten(g)
        y = Gemm<transB = 1>(h, head)
    }""",
    stem=normal(20, 3, 3, 3),
    bias=normal(20),
    depthwise=normal(20, 1, 3, 3),
    grouped=normal(20, 10, 3, 3) / 20,
    head=normal(10, 20),
)
del NETWORK.opset_import[1]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": normal(4, 3, 14, 14)}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize(
    ("form", "activations", "weights", "target"),
    [
        ("QDQ", "QInt8", "QInt8", "cpu"),
        ("QDQ", "QUInt8", "QUInt8", "cuda"),
        ("QDQ", "QUInt8", "QInt8", "vulkan"),
        ("QOperator", "QUInt8", "QInt8", "cpu"),
    ],
)
def test_a_quantized_network_multiplies_bytes(rlxc, in_process, form, activations, weights, target):
    in_process(target)
    path, feeds = rlxc.folder / "quantized.onnx", {"x": normal(4, 3, 14, 14)}
    types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
    quantization.quantize_static(
        rlxc.folder / rlxc.save(NETWORK),
        path,
        Calibration(),
        quantization.QuantFormat[form],
        per_channel=True,
        reduce_range=True,
        **types,
    )
    want = onnxruntime.InferenceSession(path).run(None, feeds)[0]
    step = np.diff(np.unique(want)).min()
    np.testing.assert_allclose(compile(path, target, fallback=False).run(feeds)["y"], want, rtol=0, atol=1.01 * step)
    products = [line for line in rlxc(path, "--emit=graph").splitlines() if " = conv " in line or " = matmul " in line]
    assert len(products) >= 3 and all("quads=1" in line for line in products)
