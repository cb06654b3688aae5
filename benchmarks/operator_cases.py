"""The models of `scripts/bench operators`.

A case is some nodes in ONNX's text form, and their operands. Those made by `real`, `whole` or `flags` are random
inputs, and anything else is a weight. A case with an extent such as "n=8" runs twice: with 8, and with the symbol n.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Extent = int | str


@dataclass(frozen=True)
class Input:
    extents: tuple[Extent, ...]
    draw: Callable[[np.random.Generator, list[int]], Any]
    is_weight: bool = False

    def make(self, rng: np.random.Generator) -> Any:
        return np.asarray(self.draw(rng, [int(str(extent).split("=")[-1]) for extent in self.extents]))


@dataclass(frozen=True)
class Case:
    nodes: str
    operands: dict[str, Any]
    outputs: str
    tolerance: float | None  # As a share of the largest result. Without one, integers must be equal.

    @property
    def has_symbols(self) -> bool:
        inputs = [operand for operand in self.operands.values() if isinstance(operand, Input)]
        return any(isinstance(extent, str) for operand in inputs for extent in operand.extents)


CASES: dict[str, Case] = {}


def case(name: str, nodes: str, /, outputs: str = "y", tolerance: float | None = None, **operands: Any) -> None:
    CASES[name] = Case(nodes, operands, outputs, tolerance)


def real(*extents: Extent, low: float = -1, high: float = 1, dtype: Any = np.float32) -> Input:
    return Input(extents, lambda rng, shape: (rng.random(shape, np.float32) * (high - low) + low).astype(dtype))


def whole(*extents: Extent, low: int = 0, high: int = 256, dtype: Any = np.int64) -> Input:
    return Input(extents, lambda rng, shape: rng.integers(low, high, shape).astype(dtype))


def flags(*extents: Extent, share: float = 0.5) -> Input:
    return Input(extents, lambda rng, shape: rng.random(shape) < share)


def fixed(operand: Input) -> Input:
    return replace(operand, is_weight=True)


def weight(*extents: int) -> Input:
    return fixed(real(*extents, low=-0.1, high=0.1))


def floats(*values: float) -> Any:
    return np.array(values, np.float32)


MATRIX = real("m=700", "n=900")
POSITIVE = real(700, 900, low=0.1, high=4)
TALL = real("m=200000", 3)
SMALL = real(4, 24)
TOKENS = real("b=4", "t=200", 768)
FEATURES = real("b=2", 64, "h=56", "w=72")
PHOTO = real("b=1", 3, "h=360", "w=500")
GREY = real("b=1", 1, "h=600", "w=800")
PIXELS = whole("h=720", "w=1280", 3, dtype=np.uint8)
SOUND = real("b=1", 1, "t=48000")

# Elementwise.
for op in ("Relu", "Sigmoid", "Tanh", "Erf", "Exp", "Gelu", "Elu", "Softplus", "Mish", "HardSwish", "Round", "Sign"):
    case(f"elementwise/{op}", f"y = {op}(x)", x=real(700, 900, low=-4, high=4))
for op in ("Sin", "Tan", "Asin", "Atan", "Sinh", "Atanh"):
    case(f"elementwise/{op}", f"y = {op}(x)", x=real(300, 900, low=-0.9, high=0.9))
for op in ("Log", "Sqrt", "Reciprocal"):
    case(f"elementwise/{op}", f"y = {op}(x)", x=POSITIVE)
case("elementwise/Pow", "y = Pow(x, p)", x=POSITIVE, p=floats(2.2))
case("elementwise/small", "y = Add(x, x)", x=SMALL)
case("elementwise/large", "y = Add(a, b)", a=real("m=2000", "n=3000"), b=real("m=2000", "n=3000"))
case("elementwise/f16", "y = Mul(x, x)", x=real(700, 900, dtype=np.float16))
case("elementwise/f64", "y = Mul(x, x)", x=real(700, 900, dtype=np.float64))
case("elementwise/bytes", "y = BitwiseXor(x, k)", x=PIXELS, k=np.uint8(85))
case("elementwise/i64 Div", "y = Div(x, d)", x=whole(300000, high=1 << 40), d=whole(300000, low=1))
case("elementwise/i32 Mod", "y = Mod(x, d)", x=whole(300000, high=1 << 30, dtype=np.int32), d=np.int32(1000))
case("elementwise/Where", "y = Where(c, x, z)", c=flags("m=700", "n=900"), x=MATRIX, z=floats(0))
case("elementwise/Less", "y = Less(x, z)", x=MATRIX, z=floats(0))
case("elementwise/Cast of bytes", "y = Cast<to = 1>(x)", x=PIXELS)
case("elementwise/Cast to i64", "y = Cast<to = 7>(x)", x=real(700, 900, high=1000))
case("broadcast/column", "y = Mul(x, c)", x=MATRIX, c=real("m=700", 1))
case("broadcast/outer", "y = Sub(a, b)", a=real("m=700", 1), b=real(1, "n=900"))
case("broadcast/short rows", "y = Sub(x, c)", x=TALL, c=weight(3))
case("broadcast/along short rows", "y = Mul(x, c)", x=TALL, c=real("m=200000", 1))
case("broadcast/channels", "y = PRelu(x, c)", x=FEATURES, c=weight(64, 1, 1))
case("broadcast/pairs of points", "y = Sub(a, b)", a=real("m=500", 1, 2), b=real(1, "n=600", 2))

# Copies.
case("transpose/small", "y = Transpose(x)", x=SMALL)
case("transpose/matrix", "y = Transpose(x)", x=MATRIX)
case("transpose/powers of two", "y = Transpose(x)", x=real(1024, 2048))
for dtype in (np.uint8, np.float16, np.int64):
    case(f"transpose/{dtype.__name__}", "y = Transpose(x)", x=whole("m=1000", "n=1500", dtype=dtype))
case("transpose/three columns", "y = Transpose(x)", x=TALL)
case("transpose/to channels last", "y = Transpose<perm = [0, 2, 3, 1]>(x)", x=FEATURES)
case("transpose/photo to channels last", "y = Transpose<perm = [0, 2, 3, 1]>(x)", x=PHOTO)
case("transpose/pixels to planes", "y = Transpose<perm = [2, 0, 1]>(x)", x=PIXELS)
case("transpose/pixels sideways", "y = Transpose<perm = [1, 0, 2]>(x)", x=PIXELS)
case("transpose/heads", "y = Transpose<perm = [0, 2, 1, 3]>(x)", x=real("b=4", "t=200", 12, 64))
case("transpose/small matrices", "y = Transpose<perm = [0, 2, 1]>(x)", x=real("b=40000", 4, 4))
case("transpose/added", "t = Transpose(x) y = Add(x, t)", x=real("n=800", "n=800"))
case("transpose/DepthToSpace", 'y = DepthToSpace<blocksize = 2, mode = "CRD">(x)', x=FEATURES)
case("transpose/SpaceToDepth", "y = SpaceToDepth<blocksize = 2>(x)", x=PHOTO)
case("concat/small", "y = Concat<axis = 1>(x, x)", x=SMALL)
case("concat/rows", "y = Concat<axis = 0>(x, x, x)", x=MATRIX)
case("concat/columns", "y = Concat<axis = 1>(x, c, x)", x=MATRIX, c=real("m=700", 5))
case("concat/channels", "y = Concat<axis = 1>(x, x)", x=FEATURES)
case("concat/narrow", "y = Concat<axis = 1>(x, c)", x=TALL, c=real("m=200000", 1))
case("concat/alpha", "y = Concat<axis = 2>(x, a)", x=PIXELS, a=whole("h=720", "w=1280", 1, dtype=np.uint8))
case("concat/40 parts", f"y = Concat<axis = 1>({', '.join(['x'] * 40)})", x=real("m=500", 26))
case("slice/Split", "y, z = Split<axis = 2, num_outputs = 2>(x)", outputs="y, z", x=TOKENS)
case("slice/Split narrow", "y, z, u = Split<axis = 1, num_outputs = 3>(x)", outputs="y, z, u", x=TALL)
case("slice/crop", "y = Slice(x, a, b, axes)", x=PHOTO, a=[10, 10], b=[-10, -10], axes=[2, 3])
case("slice/every other", "y = Slice(x, a, b, axes, s)", x=PHOTO, a=[0, 0], b=[9999] * 2, axes=[2, 3], s=[2, 2])
case("slice/reversed", "y = Slice(x, a, b, axes, a)", x=MATRIX, a=[-1], b=[-9999], axes=[1])
case("slice/reversed colours", "y = Slice(x, a, b, axes, a)", x=PIXELS, a=[-1], b=[-9999], axes=[2])
case("tile/rows", "y = Tile(x, r)", x=real("m=90", "n=250"), r=[5, 7])
case("tile/short rows", "y = Tile(x, r)", x=real("m=20000", 3), r=[1, 10])
case("tile/Expand", "y = Expand(x, s)", x=real("m=700", 1), s=[1, 900])
for mode in ("constant", "reflect", "edge", "wrap"):
    case(f"pad/{mode}", f'y = Pad<mode = "{mode}">(x, p)', x=PHOTO, p=[0, 0, 3, 3] * 2)
case("pad/reflect sound", 'y = Pad<mode = "reflect">(x, p)', x=real("b=4", "t=160000"), p=[0, 200] * 2)
case("pad/pixels", "y = Pad(x, p)", x=PIXELS, p=[8, 8, 0] * 2)
case("pad/short rows", "y = Pad(x, p)", x=TALL, p=[0, 0, 0, 1])
case("gather/rows", "y = Gather(t, i)", t=weight(8000, 384), i=whole("n=2000", high=8000))
case("gather/short rows", "y = Gather(x, i)", x=TALL, i=whole("n=100000", high=200000))
case("gather/columns", "y = Gather<axis = 1>(x, i)", x=MATRIX, i=whole("k=500", high=900))
case("gather/table of bytes", "y = Gather(t, i)", t=fixed(whole(256, dtype=np.uint8)), i=whole("n=500000"))
case("gather/GatherElements", "y = GatherElements<axis = 1>(x, i)", x=MATRIX, i=whole("m=700", "k=500", high=900))
case("gather/GatherND", "y = GatherND(x, i)", x=MATRIX, i=whole("k=100000", 2, high=700))
case("gather/OneHot", "y = OneHot(i, n, v)", i=whole("b=5000", high=100), n=100, v=floats(0, 1))
case("gather/Trilu", "y = Trilu(x)", x=MATRIX)

# Reductions, scans and norms.
for place, x, axes in [
    ("small", SMALL, [1]),
    ("all", MATRIX, [0, 1]),
    ("rows", MATRIX, [1]),
    ("columns", real("m=3000", "n=2048"), [0]),
    ("short rows", TALL, [1]),
    ("three columns", TALL, [0]),
    ("channels", FEATURES, [1]),
    ("all but channels", FEATURES, [0, 2, 3]),
]:
    for op in ("ReduceSum", "ReduceMax"):
        case(f"reduce/{op} {place}", f"y = {op}(x, axes)", x=x, axes=axes)
for op in ("ReduceMean", "ReduceL2", "ReduceLogSumExp"):
    case(f"reduce/{op}", f"y = {op}(x, axes)", x=TOKENS, axes=[1])
case("reduce/bytes", "y = ReduceMax(x, axes)", x=PIXELS, axes=[0, 1])
case("reduce/GlobalAveragePool", "y = GlobalAveragePool(x)", x=real("b=8", 1280, "h=7", "w=7"))
for place, x, axis in [("rows", MATRIX, 1), ("columns", MATRIX, 0), ("short rows", TALL, 1), ("channels", FEATURES, 1)]:
    for op in ("ArgMax", "Softmax", "LogSoftmax"):
        case(f"reduce/{op} {place}", f"y = {op}<axis = {axis}>(x)", x=x)
    case(f"scan/{place}", "y = CumSum(x, axis)", x=x, axis=axis)
case("reduce/Softmax of logits", "y = Softmax(x)", x=real("b=1", 150000))
case("scan/one line", "y = CumSum(x, axis)", x=whole("n=500000"), axis=0)
case("scan/three columns", "y = CumSum(x, axis)", x=TALL, axis=0)
case("scan/reversed", "y = CumSum<reverse = 1, exclusive = 1>(x, axis)", x=TOKENS, axis=1)
case("norm/layer", "y = LayerNormalization(x, g, g)", x=TOKENS, g=weight(768))
case("norm/layer of short rows", "y = LayerNormalization(x, g, g)", x=real("m=60000", 8), g=weight(8))
case("norm/instance", "y = InstanceNormalization(x, g, g)", x=FEATURES, g=weight(64))
case("norm/group", "y = GroupNormalization<num_groups = 8>(x, g, g)", x=FEATURES, g=weight(64))
case("norm/batch", "y = BatchNormalization(x, g, g, g, v)", x=FEATURES, g=weight(64), v=np.ones(64, np.float32))
case("norm/Lp of channels", "y = LpNormalization<axis = 1>(x)", x=FEATURES)
case("norm/LRN", "y = LRN<size = 5>(x)", x=FEATURES)
case("norm/cross entropy", "y = SoftmaxCrossEntropyLoss(x, i)", x=MATRIX, i=whole("m=700", high=900))

# Windows.
for place, x in [("features", FEATURES), ("photo", PHOTO), ("grey", GREY)]:
    for op in ("MaxPool", "AveragePool"):
        case(f"pool/{op} halves {place}", f"y = {op}<kernel_shape = [2, 2], strides = [2, 2]>(x)", x=x)
        case(f"pool/{op} 5x5 {place}", f"y = {op}<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(x)", x=x)
case("pool/sound", "y = MaxPool<kernel_shape = [160], strides = [80]>(x)", x=SOUND)
case("pool/volume", "y = MaxPool<kernel_shape = [3, 3, 3], strides = [2, 2, 2]>(x)", x=real("b=1", 2, 64, 64, 64))
case("pool/indices", "y, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)", outputs="y, i", x=FEATURES)
case("conv/small", "y = Conv(x, w)", x=real(1, 4, 8, 8), w=weight(4, 4, 3, 3))
case("conv/3x3", "y = Conv<pads = [1, 1, 1, 1]>(x, w)", x=FEATURES, w=weight(64, 64, 3, 3))
case("conv/1x1", "y = Conv(x, w)", x=FEATURES, w=weight(128, 64, 1, 1))
case("conv/stem", "y = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)", x=PHOTO, w=weight(32, 3, 3, 3))
case("conv/patches", "y = Conv<strides = [16, 16]>(x, w)", x=PHOTO, w=weight(192, 3, 16, 16))
case("conv/groups", "y = Conv<group = 16, pads = [1, 1, 1, 1]>(x, w)", x=FEATURES, w=weight(64, 4, 3, 3))
case("conv/depthwise", "y = Conv<group = 64, pads = [1, 1, 1, 1]>(x, w)", x=FEATURES, w=weight(64, 1, 3, 3))
case("conv/depthwise photo", "y = Conv<group = 3, pads = [3, 3, 3, 3]>(x, w)", x=PHOTO, w=weight(3, 1, 7, 7))
case("conv/depthwise sequence", "y = Conv<group = 256>(x, w)", x=real("b=1", 256, "t=1000"), w=weight(256, 1, 31))
case("conv/edges of grey", "y = Conv<pads = [1, 1, 1, 1]>(x, w)", x=GREY, w=weight(2, 1, 3, 3))
case("conv/colours", "y = Conv(x, w)", x=PHOTO, w=weight(3, 3, 1, 1))
case("conv/to one channel", "y = Conv<pads = [1, 1, 1, 1]>(x, w)", x=FEATURES, w=weight(1, 64, 3, 3))
case("conv/filter of sound", "y = Conv(x, w)", x=SOUND, w=weight(1, 1, 101))
case("conv/bank of filters", "y = Conv<strides = [4]>(x, w)", x=SOUND, w=weight(128, 1, 16))
case("conv/dilated sequence", "y = Conv<dilations = [4]>(x, w)", x=real("b=1", 64, "t=4000"), w=weight(64, 64, 3))
case("conv/volume", "y = Conv(x, w)", x=real("b=1", 8, 24, 32, 32), w=weight(16, 8, 3, 3, 3))
case("conv/transposed", "y = ConvTranspose<strides = [2, 2]>(x, w)", x=FEATURES, w=weight(64, 32, 4, 4))
case("conv/transposed to photo", "y = ConvTranspose<strides = [2, 2]>(x, w)", x=FEATURES, w=weight(64, 3, 4, 4))
case("conv/transposed sound", "y = ConvTranspose<strides = [8]>(x, w)", x=real(1, 64, "t=2000"), w=weight(64, 32, 16))

# Resampling.
for mode in ("nearest", "linear", "cubic"):
    for place, x, scale in [("features up", FEATURES, 2), ("photo up", PHOTO, 1.5), ("photo down", PHOTO, 0.4)]:
        case(f"resize/{mode} {place}", f'y = Resize<mode = "{mode}">(x, , s)', x=x, s=floats(1, 1, scale, scale))
case("resize/antialias", 'y = Resize<mode = "cubic", antialias = 1>(x, , , s)', x=PHOTO, s=[1, 3, 100, 100])
case("resize/pixels", "y = Resize(x, , , s)", x=PIXELS, s=[300, 400, 3])
case("resize/sound", 'y = Resize<mode = "linear">(x, , s)', x=real(1, 8, "t=48000"), s=floats(1, 1, 2))
case("resize/GridSample features", "y = GridSample(x, g)", x=FEATURES, g=real("b=2", "h=56", "w=72", 2))
case("resize/GridSample photo", "y = GridSample(x, g)", x=PHOTO, g=real("b=1", "h=360", "w=500", 2))

# Products.
case("product/small", "y = MatMul(x, w)", x=SMALL, w=weight(24, 24))
case("product/weights", "y = MatMul(x, w)", x=TOKENS, w=weight(768, 256))
case("product/inputs", "y = MatMul(a, b)", a=real("m=300", "k=400"), b=real("k=400", "n=500"))
case("product/matrix by vector", "y = MatMul(x, v)", x=MATRIX, v=real("n=900"))
case("product/vector by matrix", "y = MatMul(v, x)", x=MATRIX, v=real("m=700"))
case("product/dot", "y = MatMul(v, v)", v=real("n=1000000"))
case("product/one column", "y = MatMul(x, w)", x=TOKENS, w=weight(768, 1))
case("product/points", "y = MatMul(x, w)", x=TALL, w=weight(3, 3))
case("product/small matrices", "y = MatMul(x, x)", x=real("b=20000", 4, 4))
case("product/covariance", "y = Gemm<transA = 1>(x, x)", x=real("m=50000", 8))
for rows in (1, 4):
    case(f"product/{rows} against rows", "y = Gemm<transB = 1>(q, x)", q=real(rows, 256), x=real("n=10000", 256))
case("product/pairs of rows", 'y = Einsum<equation = "btd,btd->bt">(x, x)', x=TOKENS)
case("product/pooled tokens", 'y = Einsum<equation = "bt,btd->bd">(p, x)', p=real("b=4", "t=200"), x=TOKENS)
case("product/scores", 'y = Einsum<equation = "bqhd,bkhd->bhqk">(x, x)', x=real("b=2", "t=200", 8, 64))
case("product/attention", "y = com.microsoft.MultiHeadAttention<num_heads = 12>(x, x, x)", x=TOKENS)
for op, gates in [("LSTM", 4), ("GRU", 3)]:
    matrices: dict[str, Any] = {"w": weight(1, gates * 128, 64), "r": weight(1, gates * 128, 128)}
    case(f"recurrent/{op}", f"y = {op}<hidden_size = 128>(x, w, r)", x=real("t=100", "b=2", 64), **matrices)

# Sorting, selection, scatters, signals and control flow.

# Quantized operators.
