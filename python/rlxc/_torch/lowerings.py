"""The ATen operators that map straight to the graph, mostly by way of the ONNX importer's operators.

A lowering takes the builder, the fake tensor of the operator's first result, and the operator's arguments. What it
returns is cast and reshaped to match that result. With NotImplemented, the operator is decomposed instead.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlxc._native import Dim, Value
from rlxc._torch.builder import Builder, Operand, Size, Unsupported, dtype_name
from rlxc._torch.table import OperatorTable

Lowering = Callable[..., Value]
Axes = int | Sequence[int] | None

LOWERINGS = OperatorTable()
lowers = LOWERINGS.register

TUPLE_LOWERINGS = OperatorTable()  # These take no fake result, and return a value for each of the results.


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """PyTorch computes 16-bit floats in 32 bits, scalars included. The graph has no arithmetic on bools."""
    return {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.bool: torch.int32}.get(dtype, dtype)


def operands(b: Builder, dtype: torch.dtype, *given: Operand) -> list[Value]:
    return [b.value(x, working_dtype(dtype)) for x in given]


# Elementwise.

ARITHMETIC = {
    "Abs": "abs",
    "Acos": "acos",
    "Acosh": "acosh",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan": "atan",
    "Atanh": "atanh",
    "Cos": "cos",
    "Cosh": "cosh",
    "Erf": "erf",
    "Exp": "exp",
    "Expm1": "expm1",
    "HardSwish": "hardswish",
    "Log": "log",
    "Log1p": "log1p",
    "Max": "maximum",
    "Min": "minimum",
    "Mish": "mish",
    "Mod": "remainder",
    "Mul": "mul",
    "Neg": "neg",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}
ROUNDINGS = {"Ceil": "ceil", "Floor": "floor", "Round": "round.default prims.round"}
COMPARISONS = {"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le"}
LOGIC = {
    "And": "bitwise_and logical_and",
    "Or": "bitwise_or logical_or",
    "Xor": "bitwise_xor logical_xor",
    "Not": "logical_not",
}
SHIFTS = {"LEFT": "__lshift__ bitwise_left_shift", "RIGHT": "__rshift__ bitwise_right_shift"}


def arithmetic(op: str, b: Builder, out: Tensor, *given: Operand) -> Value:
    return b.onnx(op, *operands(b, out.dtype, *given))


def rounding(op: str, b: Builder, out: Tensor, x: Tensor) -> Value:
    return b.onnx(op, x) if x.is_floating_point() else b.value(x)


def comparison(op: str, b: Builder, out: Tensor, x: Tensor, y: Operand) -> Value:
    dtype = torch.result_type(x, y)
    return b.onnx(op, b.value(x, dtype), b.value(y, dtype))


def logic(op: str, b: Builder, out: Tensor, *given: Operand) -> Value:
    return b.onnx(op, *(b.value(x, out.dtype) for x in given))


def shift(direction: str, b: Builder, out: Tensor, x: Operand, count: Operand) -> Value:
    return b.onnx("BitShift", *operands(b, out.dtype, x, count), direction=direction)


@lowers("sign")
def sign(b: Builder, out: Tensor, x: Tensor) -> Value:
    value, zero = operands(b, out.dtype, x, 0)
    above, below = (b.onnx(op, value, zero).cast("i8") for op in ("Greater", "Less"))
    return b.onnx("Sub", above, below)  # That of NaN is 0.


@lowers("pow")
def power(b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    if isinstance(y, float) and abs(y) == 0.5:  # PyTorch takes a root, which differs at -0 and at minus infinity.
        root = arithmetic("Sqrt", b, out, x)
        return root if y > 0 else b.onnx("Reciprocal", root)
    return arithmetic("Pow", b, out, x, y)


@lowers("ne")
def not_equal(b: Builder, out: Tensor, x: Tensor, y: Operand) -> Value:
    return b.onnx("Not", comparison("Equal", b, out, x, y))


@lowers("bitwise_not")
def bitwise_not(b: Builder, out: Tensor, x: Tensor) -> Value:
    return logic("Xor", b, out, x, -1)


@lowers("isnan")
def is_nan(b: Builder, out: Tensor, x: Tensor) -> Value:
    return b.onnx("IsNaN", x)


@lowers("add")
def add(b: Builder, out: Tensor, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return b.onnx("Add", *operands(b, out.dtype, x), arithmetic("Mul", b, out, y, alpha))


@lowers("sub")
def subtract(b: Builder, out: Tensor, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return b.onnx("Sub", *operands(b, out.dtype, x), arithmetic("Mul", b, out, y, alpha))


@lowers("div")
def divide(b: Builder, out: Tensor, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    dividend, divisor = operands(b, out.dtype, x, y)
    quotient = b.onnx("Div", dividend, divisor)
    if rounding_mode is None or (rounding_mode == "trunc" and not out.is_floating_point()):
        return quotient
    zero, one = operands(b, out.dtype, 0, 1)
    if rounding_mode == "trunc":
        if isinstance(y, Tensor) and y.dim() > 0:  # PyTorch then rounds a 16-bit quotient first.
            quotient = quotient.cast(dtype_name(out.dtype)).cast(dtype_name(working_dtype(out.dtype)))
        return b.onnx("Where", b.onnx("Less", quotient, zero), b.onnx("Ceil", quotient), b.onnx("Floor", quotient))
    rest = b.onnx("Mod", dividend, divisor, fmod=True)
    signs_differ = b.onnx("Xor", b.onnx("Less", rest, zero), b.onnx("Less", divisor, zero))
    is_above = b.onnx("And", signs_differ, b.onnx("Not", b.onnx("Equal", rest, zero)))
    if not out.is_floating_point():
        return b.onnx("Where", is_above, b.onnx("Sub", quotient, one), quotient)
    # As in Python, this is the floor of the true quotient, which the rounded one may have passed.
    whole = b.onnx("Div", b.onnx("Sub", dividend, rest), divisor)
    floor = b.onnx("Round", b.onnx("Where", is_above, b.onnx("Sub", whole, one), whole))
    signed = b.onnx("Where", b.onnx("Equal", floor, zero), b.onnx("Mul", quotient, zero), floor)
    return b.onnx("Where", b.onnx("Equal", divisor, zero), quotient, signed)


@lowers("fmod")
def fmod(b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    return b.onnx("Mod", *operands(b, out.dtype, x, y), fmod=True)


@lowers("where.self", "prims.where")
def where(b: Builder, out: Tensor, condition: Tensor, x: Operand, y: Operand) -> Value:
    return b.onnx("Where", b.value(condition, torch.bool), b.value(x, out.dtype), b.value(y, out.dtype))


@lowers("clamp")
def clamp(b: Builder, out: Tensor, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Value:
    raised = b.value(x, out.dtype) if low is None else b.onnx("Max", b.value(x, out.dtype), b.value(low, out.dtype))
    return raised if high is None else b.onnx("Min", raised, b.value(high, out.dtype))


@lowers("gelu")
def gelu(b: Builder, out: Tensor, x: Tensor, approximate: str = "none") -> Value:
    return b.onnx("Gelu", x, approximate=approximate)


@lowers("silu")
def silu(b: Builder, out: Tensor, x: Tensor) -> Value:
    return b.onnx("Swish", *operands(b, out.dtype, x))


# Tensors made from nothing.


@lowers("empty", "empty_like", "empty_strided", "empty_permuted", "zeros", "new_zeros", "zeros_like")
def zeros(b: Builder, out: Tensor, *given: Any, **placement: Any) -> Value:
    return b.filled(out.shape, 0, out.dtype)


@lowers("full", "full_like", "fill", "copy")
def fill(b: Builder, out: Tensor, model: Any, content: Operand, *blocking: bool, **placement: Any) -> Value:
    return b.filled(out.shape, content, out.dtype)


@lowers("scalar_tensor")
def scalar(b: Builder, out: Tensor, content: Operand, **placement: Any) -> Value:
    return b.value(content, out.dtype)


@lowers("arange.start_step")
def arange(b: Builder, out: Tensor, start: Operand, end: Operand, step: Operand = 1, **placement: Any) -> Value:
    first, stride = operands(b, out.dtype, start, step)
    positions = b.onnx("CastLike", b.graph.iota(b.dim(out.shape[0])), first)
    return b.onnx("Add", b.onnx("Mul", positions, stride), first)


@lowers("prims.iota")
def iota(b: Builder, out: Tensor, length: Size, start: Size, step: Size, **placement: Any) -> Value:
    return arange(b, out, start, length, step)


def scramble(b: Builder, bits: Value) -> Value:
    """Every bit of the input reaches every bit of the result."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        high = b.onnx("BitShift", bits, b.value(shift, torch.uint32), direction="RIGHT")
        bits = b.onnx("Mul", b.onnx("BitwiseXor", bits, high), b.value(factor, torch.uint32))
    return bits


def random_bits(b: Builder, out: Tensor) -> Value:
    """32 for each element: a hash of its position, and of seeds that PyTorch's generator draws."""
    positions = b.graph.iota(b.dim(out.numel())).cast("u32").reshape(b.dims(out.shape))
    return scramble(b, b.onnx("BitwiseXor", scramble(b, b.onnx("Add", positions, b.seed())), b.seed()))


@lowers("rand.default", "rand_like.default")
def uniform(b: Builder, out: Tensor, *model: Any, **placement: Any) -> Value:
    step = max(torch.finfo(out.dtype).eps / 2, 2**-32)  # Every multiple of it below 1 is exact.
    steps = b.onnx("Div", random_bits(b, out), b.value(int(step * 2**32), torch.uint32))
    return b.onnx("Mul", steps.cast(dtype_name(working_dtype(out.dtype))), *operands(b, out.dtype, step))


@lowers("randint.default", "randint.low", "randint_like.default", "randint_like.low_dtype")
def random_integers(b: Builder, out: Tensor, *given: Any, **placement: Any) -> Value:
    *_, low, high = operands(b, torch.int64, 0, *(x for x in given if isinstance(x, int | torch.SymInt)))
    upper, lower = (random_bits(b, out).cast("u64") for _ in range(2))
    bits = b.onnx("Add", b.onnx("Mul", upper, b.value(2**32, torch.uint64)), lower)
    return b.onnx("Add", b.onnx("Mod", bits, b.onnx("Sub", high, low).cast("u64")).cast("i64"), low)


@lowers("bernoulli.p")
def bernoulli(b: Builder, out: Tensor, x: Tensor, chance: float, generator: None = None) -> Value:
    bits = random_bits(b, out)
    return b.onnx("LessOrEqual" if chance == 1 else "Less", bits, b.value(int(chance * (2**32 - 1)), torch.uint32))


# Layout.


@lowers(
    *("view.default", "_unsafe_view", "view_copy.default", "squeeze", "unsqueeze", "alias", "detach", "clone"),
    *("lift_fresh", "lift_fresh_copy", "prims.view_of", "prims.reshape", "prims.split_dim", "prims.collapse_view"),
)
def same_elements(b: Builder, out: Tensor, x: Tensor, *shape: Any, **layout: Any) -> Value:
    b.note_reshape(out, x)
    return b.value(x)


@lowers("_to_copy", "prims.convert_element_type", "prims.device_put")
def convert(b: Builder, out: Tensor, x: Operand, *dtype: Any, **placement: Any) -> Value:
    return b.value(x)


@lowers("expand")
def expand(b: Builder, out: Tensor, x: Tensor, shape: Sequence[Size], implicit: bool = False) -> Value:
    if out.shape == x.shape:
        b.note_reshape(out, x)
    return b.filled(out.shape, x, x.dtype)


@lowers("prims.broadcast_in_dim")
def broadcast_in_dim(b: Builder, out: Tensor, x: Tensor, shape: Sequence[Size], axes: Sequence[int]) -> Value:
    sizes = dict(zip(axes, x.shape, strict=True))
    return b.reshaped(x, [sizes.get(axis, 1) for axis in range(out.dim())]).broadcast(b.dims(out.shape))


@lowers("permute", "prims.transpose")
def permute(b: Builder, out: Tensor, x: Tensor, order: Sequence[int]) -> Value:
    return b.onnx("Transpose", x, perm=[axis % x.dim() for axis in order])


@lowers("t", "transpose.int")
def transpose(b: Builder, out: Tensor, x: Tensor, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.dim()))
    if order:
        order[first], order[second] = order[second], order[first]
    return permute(b, out, x, order)


@lowers("slice.Tensor")
def slice_axis(
    b: Builder,
    out: Tensor,
    x: Tensor,
    axis: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Value:
    first = 0 if start is None else start + x.shape[axis] if start < 0 else start
    if isinstance(start, torch.SymInt):  # It may be too large for an extent.
        first = torch.sym_min(torch.sym_max(first, 0), x.shape[axis])
    return b.value(x).slice(axis % x.dim(), b.dim(first).max(Dim(0)), b.dim(out.shape[axis]), int(step))


@lowers("select.int")
def select(b: Builder, out: Tensor, x: Tensor, axis: int, position: Size) -> Value:
    return b.value(x).slice(axis % x.dim(), b.dim(position + x.shape[axis] if position < 0 else position), Dim(1), 1)


@lowers("flip", "prims.rev")
def flip(b: Builder, out: Tensor, x: Tensor, axes: Sequence[int]) -> Value:
    flipped = b.value(x)
    for axis in axes if x.dim() else ():
        flipped = flipped.slice(axis % x.dim(), b.dim(x.shape[axis] - 1), b.dim(x.shape[axis]), -1)
    return flipped


@lowers("cat")
def concatenate(b: Builder, out: Tensor, parts: Sequence[Tensor], axis: int = 0) -> Value:
    # An empty vector may stand among parts of any rank.
    return b.onnx("Concat", *(b.value(part, out.dtype) for part in parts if part.dim() == out.dim()), axis=axis)


@lowers("repeat")
def repeat(b: Builder, out: Tensor, x: Tensor, counts: Sequence[Size]) -> Value:
    return b.onnx("Tile", b.reshaped(x, [*[1] * (out.dim() - x.dim()), *x.shape]), b.integers(counts))


@lowers("constant_pad_nd")
def pad(b: Builder, out: Tensor, x: Tensor, amounts: Sequence[Size], value: Operand = 0) -> Value:
    axes = [-1 - axis for axis in range(len(amounts) // 2)]
    return b.onnx("Pad", x, b.integers([*amounts[::2], *amounts[1::2]]), b.value(value, x.dtype), axes=axes)


@lowers("embedding")
def embedding(b: Builder, out: Tensor, table: Tensor, indices: Tensor, *for_training: Any) -> Value:
    return b.onnx("Gather", table, indices)


@lowers("index_select")
def index_select(b: Builder, out: Tensor, x: Tensor, axis: int, indices: Tensor) -> Value:
    return b.onnx("Gather", b.reshaped(x, x.shape or [1]), indices, axis=axis)


@lowers("gather")
def gather(b: Builder, out: Tensor, x: Tensor, axis: int, indices: Tensor, sparse_grad: bool = False) -> Value:
    return b.onnx("GatherElements", b.reshaped(x, x.shape or [1]), b.reshaped(indices, indices.shape or [1]), axis=axis)


@lowers("index_add")
def add_at(b: Builder, out: Tensor, x: Tensor, axis: int, indices: Tensor, terms: Tensor, alpha: Operand = 1) -> Any:
    if x.dim() == 0:
        return NotImplemented
    shape = [indices.numel() if each == axis % x.dim() else 1 for each in range(x.dim())]
    rows = b.reshaped(indices, shape).broadcast(b.dims(terms.shape))
    scaled = arithmetic("Mul", b, out, terms, alpha)
    return b.onnx("ScatterElements", *operands(b, out.dtype, x), rows, scaled, axis=axis, reduction="add")


SCATTER_REDUCTIONS = {None: "none", "sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


@lowers("scatter.src", "scatter.value", "scatter_reduce")
def scatter(
    b: Builder,
    out: Tensor,
    x: Tensor,
    axis: int,
    index: Tensor,
    source: Operand,
    reduce: str | None = None,
    include_self: bool = True,
) -> Any:
    if index.numel() == 0:
        return b.value(x)
    if reduce not in SCATTER_REDUCTIONS or not include_self:
        return NotImplemented
    dtype, shape = out.dtype if reduce is None else working_dtype(out.dtype), b.dims(index.shape or [1])
    updates = b.value(source, dtype)
    for each in range(len(updates.shape)):  # The source may be larger than the index.
        updates = updates.slice(each, Dim(0), shape[each], 1)
    table, rows = b.value(x, dtype).reshape(b.dims(x.shape or [1])), b.value(index).reshape(shape)
    return b.onnx(
        "ScatterElements", table, rows, updates.broadcast(shape), axis=axis, reduction=SCATTER_REDUCTIONS[reduce]
    )


lowers("scatter_add")(functools.partial(scatter, reduce="sum"))


@TUPLE_LOWERINGS.register("topk")
def top_k(
    b: Builder, x: Tensor, count: Size, axis: int = -1, largest: bool = True, ordered: bool = True
) -> list[Value]:
    k = b.integers([count if x.dim() else 1])
    return b.onnx_results("TopK", b.reshaped(x, x.shape or [1]), k, axis=axis, largest=largest)


@TUPLE_LOWERINGS.register("sort.default", "sort.stable")
def sort(b: Builder, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Value]:
    return top_k(b, x, x.shape[dim] if x.dim() else 1, dim, descending)


# Reductions and norms.

REDUCTIONS = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceProd": "prod",
    "ReduceMax": "amax max.default",
    "ReduceMin": "amin min.default",
}
POSITIONS = {"ArgMax": "argmax", "ArgMin": "argmin"}
SCANS = {"CumSum": "cumsum", "CumProd": "cumprod"}
SOFTMAXES = {"Softmax": "_softmax", "LogSoftmax": "_log_softmax"}


def reduction(op: str, b: Builder, out: Tensor, x: Tensor, axes: Axes = None, *keep: bool, **dtype: Any) -> Value:
    listed = [] if axes is None or x.dim() == 0 else [axes] if isinstance(axes, int) else list(axes)
    return b.onnx(op, b.value(x, out.dtype), axes=listed)


@lowers("any")
def is_any(b: Builder, out: Tensor, x: Tensor, axes: Axes = None, keep: bool = False) -> Value:
    listed = range(x.dim()) if axes is None else [axes] if isinstance(axes, int) else axes
    return b.onnx("ReduceMax", b.value(x, torch.bool), axes=list(listed if x.dim() else ()), noop_with_empty_axes=True)


def position(op: str, b: Builder, out: Tensor, x: Tensor, axis: int | None = None, keep: bool = False) -> Value:
    return b.onnx(op, b.reshaped(x, [x.numel()]) if axis is None or x.dim() == 0 else x, axis=axis or 0)


def softmax(op: str, b: Builder, out: Tensor, x: Tensor, axis: int, half_to_float: bool) -> Value:
    return b.onnx(op, b.value(x, out.dtype).reshape(b.dims(x.shape or [1])), axis=axis)


def cumulative(op: str, b: Builder, out: Tensor, x: Tensor, axis: int, dtype: torch.dtype | None = None) -> Value:
    return b.onnx(op, b.value(x, out.dtype).reshape(b.dims(x.shape or [1])), b.value(axis))


def scale_and_bias(
    b: Builder, shape: Sequence[Size], scale: Tensor | None, bias: Tensor | None, x: Tensor
) -> list[Value]:
    dtype = working_dtype(x.dtype)
    return [b.filled(shape, 1 if scale is None else scale, dtype), b.filled(shape, 0 if bias is None else bias, dtype)]


@lowers("native_layer_norm")
def layer_norm(
    b: Builder, out: Tensor, x: Tensor, shape: Sequence[Size], scale: Tensor | None, bias: Tensor | None, epsilon: float
) -> Value:
    affine = scale_and_bias(b, shape, scale, bias, x)
    return b.onnx("LayerNormalization", x, *affine, axis=-len(shape), epsilon=float(epsilon))


@lowers("native_group_norm")
def group_norm(b: Builder, out: Tensor, x: Tensor, scale: Tensor | None, bias: Tensor | None, *sizes: Any) -> Value:
    _batch, channels, _pixels, groups, epsilon = sizes
    affine = scale_and_bias(b, [channels], scale, bias, x)
    return b.onnx("GroupNormalization", x, *affine, num_groups=int(groups), epsilon=float(epsilon))


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(
    b: Builder, out: Tensor, x: Tensor, scale: Tensor | None, bias: Tensor | None, *statistics: Any
) -> Value:
    mean, variance, _momentum, epsilon = statistics
    affine = scale_and_bias(b, mean.shape, scale, bias, x)
    return b.onnx("BatchNormalization", x, *affine, mean, variance, epsilon=float(epsilon))


# Matrices.


@lowers("mm.default")
def matrix_product(b: Builder, out: Tensor, x: Tensor, y: Tensor) -> Value:
    return b.onnx("MatMul", x, y)


@lowers("bmm.default")
def batched_product(b: Builder, out: Tensor, x: Tensor, y: Tensor) -> Value:
    # PyTorch has merged the leading axes, which would hide attention from the pass that recognises it.
    whole_x, whole_y = b.before_reshapes(x), b.before_reshapes(y)
    if (whole_x.shape[-2:], whole_y.shape[-2:], whole_x.shape[:-2]) == (x.shape[1:], y.shape[1:], whole_y.shape[:-2]):
        x, y = whole_x, whole_y
    return b.onnx("MatMul", x, y)


@lowers("addmm.default")
def add_product(
    b: Builder, out: Tensor, bias: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1
) -> Value:
    return b.onnx("Gemm", x, y, bias, alpha=float(alpha), beta=float(beta))


@lowers("_scaled_dot_product_flash_attention_for_cpu", "_scaled_dot_product_flash_attention.default")
def attention(
    b: Builder,
    out: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Value:
    if dropout:
        raise Unsupported("with dropout")
    # Asking for a size as an int fixes it, and the kernel needs heads of a fixed size.
    inputs = [b.reshaped(x, [*x.shape[:-1], int(x.shape[-1])]) for x in (queries, keys, values)]
    scaling = {} if scale is None else {"scale": float(scale)}
    return b.onnx("Attention", *inputs, attn_mask, is_causal=is_causal, **scaling)


@lowers("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def biased_attention(b: Builder, out: Tensor, *given: Any, scale: float | None = None) -> Value:
    queries, keys, values, bias, _wants_log_sum, *dropout_and_causality = given
    return attention(b, out, queries, keys, values, *dropout_and_causality, **{"attn_mask": bias, "scale": scale})


# Windows.


def per_axis(sizes: Size | Sequence[Size], rank: int) -> list[int]:
    listed = [int(size) for size in (sizes if isinstance(sizes, Sequence) else [sizes])]
    return listed * (rank // len(listed))


def window(
    op: str, b: Builder, out: Tensor, rank: int, x: Tensor, *inputs: Value | Tensor | None, **given: Any
) -> Value:
    attributes = {name: per_axis(v, rank) if isinstance(v, Sequence) else v for name, v in given.items()}
    attributes["pads"] *= 2
    result = b.onnx(op, b.reshaped(x, [1, *x.shape][-rank - 2 :]), *inputs, **attributes)
    b.adopt_extents(out, result)
    return result


@lowers("convolution")
def convolution(b: Builder, out: Tensor, x: Tensor, filters: Tensor, bias: Tensor | None, *geometry: Any) -> Value:
    strides, pads, dilations, is_transposed, output_padding, groups = geometry
    shape = [int(size) for size in filters.shape]
    channels = shape[1] * int(groups) if is_transposed else shape[0]
    inputs = b.reshaped(filters, shape), None if bias is None else b.reshaped(bias, [channels])
    op, extra = ("ConvTranspose", {"output_padding": output_padding}) if is_transposed else ("Conv", {})
    return window(
        op, b, out, x.dim() - 2, x, *inputs, strides=strides, pads=pads, dilations=dilations, group=int(groups), **extra
    )


def max_pool(
    rank: int,
    b: Builder,
    out: Tensor,
    x: Tensor,
    size: Sequence[Size],
    strides: Sequence[Size] = (),
    pads: Sequence[Size] = (0,),
    dilations: Sequence[Size] = (1,),
    ceil_mode: bool = False,
) -> Value:
    geometry = {"kernel_shape": size, "strides": strides or size, "pads": pads, "ceil_mode": ceil_mode}
    return window("MaxPool", b, out, rank, x, dilations=dilations, **geometry)


def average_pool(
    rank: int,
    b: Builder,
    out: Tensor,
    x: Tensor,
    size: Sequence[Size],
    strides: Sequence[Size] = (),
    pads: Sequence[Size] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Value:
    if divisor is not None:
        raise Unsupported("with divisor_override")
    geometry = {"kernel_shape": size, "strides": strides or size, "pads": pads, "ceil_mode": ceil_mode}
    return window("AveragePool", b, out, rank, x, count_include_pad=count_include_pad, **geometry)


MAX_POOLS = {2: "max_pool2d_with_indices", 3: "max_pool3d_with_indices"}
AVERAGE_POOLS = {2: "avg_pool2d", 3: "avg_pool3d"}

FAMILIES: dict[Lowering, dict[Any, str]] = {
    arithmetic: ARITHMETIC,
    rounding: ROUNDINGS,
    comparison: COMPARISONS,
    logic: LOGIC,
    shift: SHIFTS,
    reduction: REDUCTIONS,
    position: POSITIONS,
    softmax: SOFTMAXES,
    cumulative: SCANS,
    max_pool: MAX_POOLS,
    average_pool: AVERAGE_POOLS,
}
for family, members in FAMILIES.items():
    for first_argument, names in members.items():
        lowers(*names.split())(functools.partial(family, first_argument))
