"""Operators written in terms of others, where PyTorch has no decomposition that ends in operators with lowerings.

They run on fake tensors. A result that is None is not computed, and a graph that uses it is refused.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from rlxc._torch.builder import Size, Unsupported, inverse, memory_order
from rlxc._torch.table import OperatorTable

Indices = Sequence[Tensor | None]

MOST_COUNTED_EDGES = 64  # Among more, a search is quicker.

DECOMPOSITIONS = OperatorTable()
decomposes = DECOMPOSITIONS.register


# Functions of real numbers.


def atan2(y: Tensor, x: Tensor) -> Tensor:
    # Two zeros, or two infinities, have no quotient.
    slope = torch.where(y.abs() == x.abs(), y.sign(), y.abs() / x.abs()).abs()
    angle = torch.where(is_negative(x), math.pi - slope.atan(), slope.atan())
    return torch.where(is_negative(y), -angle, angle)


def hypot(x: Tensor, y: Tensor) -> Tensor:
    # A power of two keeps the squares in range, and rounds nothing.
    size = torch.maximum(x.abs(), y.abs())
    step, one = 2.0 ** (600 if size.dtype == torch.float64 else 80), torch.ones_like(size)
    scale = torch.where(size > step**0.7, one / step, torch.where(size < step**-0.7, one * step, one))
    return torch.where(x.isinf() | y.isinf(), math.inf, ((x * scale).square() + (y * scale).square()).sqrt() / scale)


def logarithm(base: int, x: Tensor) -> Tensor:
    """It is measured from the nearest power of the base, so that it is whole there and on the right side near by."""
    estimate = x.log() / math.log(base)
    power = base ** estimate.round()
    is_precise = power.isfinite() & (power > (0 if base == 2 else torch.finfo(x.dtype).tiny))
    return torch.where(is_precise, estimate.round() + ((x - power) / power).log1p() / math.log(base), estimate)


# A fit of erfcx(x) / t for all x >= 0, in powers of 2 t - 1 from the highest down, where t = 1 / (1 + x / 2).
ERFCX_SERIES = (
    *(4.21830401e-05, -3.66336456e-05, -0.000299443795, 0.000430741427, 0.0015292179, -0.00324350458),
    *(-0.0107516513, 0.0182216838, 0.139735737, 0.343580318, 0.510791357),
)


def scaled_tail(size: Tensor) -> Tensor:
    t = 1 / (1 + size / 2)
    return t * functools.reduce(lambda total, term: total * (2 * t - 1) + term, ERFCX_SERIES)


def erfc(x: Tensor) -> Tensor:
    size = x.abs().clamp(max=11)  # The result is 0 before that.
    head = (size * 256).floor() / 256  # Its square is exact.
    tail = scaled_tail(size) * ((head - size) * (head + size)).exp() * (-head * head).exp()
    return torch.where(x < 0.5, 1 - x.erf(), tail)


def erfinv(x: Tensor) -> Tensor:
    size = x.abs()
    exponent = -(size.log1p() + (-size).log1p())
    middle = 4.33 - exponent / 2
    y = torch.where(size < 0.1, size * 0.886, ((middle * middle + 6.8 * exponent).sqrt() - middle).sqrt())
    for _ in range(2):  # Halley's method, from a guess that is within 0.3%.
        step = torch.where(size < 0.5, y.erf() - size, 1 - size - erfc(y)) * (y * y).exp() * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    return torch.where(size == 1, math.inf, y).copysign(x)


def is_negative(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)  # The second test finds -0.


REAL_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "atan2": atan2,
    "erfc": erfc,
    "erfinv": erfinv,
    "exp2": lambda x: 2**x,
    "hypot": hypot,
    "log10": functools.partial(logarithm, 10),
    "log2": functools.partial(logarithm, 2),
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "signbit": is_negative,
}


def widen(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def on_reals(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    return function(*map(widen, operands))


for name, function in REAL_FUNCTIONS.items():
    decomposes(name)(functools.partial(on_reals, function))


@decomposes("trunc")
def truncate(x: Tensor) -> Tensor:
    return torch.where(x < 0, x.ceil(), x.floor())


@decomposes("isinf")
def is_infinite(x: Tensor) -> Tensor:
    return widen(x).abs() == math.inf


decomposes("fmax")(lambda x, y: torch.where((x > y) | y.isnan(), x, y))
decomposes("fmin")(lambda x, y: torch.where((x < y) | y.isnan(), x, y))


@decomposes("floor_divide")
def floor_divide(x: Tensor, y: Tensor | float) -> Tensor:
    return torch.div(x, y, rounding_mode="floor")


# Reductions.


@decomposes("var_mean.correction")
def variance_and_mean(
    x: Tensor, axes: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    mean = widen(x).mean(axes, keepdim=True)
    count = math.prod(x.shape[axis] for axis in axes) if axes and x.dim() else x.numel()
    squares = (x - mean).square().sum(axes, keepdim=True)
    return squares / torch.full_like(squares, count - (1 if correction is None else correction)).relu(), mean


@decomposes("var.correction")
def variance(*given: Any, **options: Any) -> Tensor:
    return variance_and_mean(*given, **options)[0]


@decomposes("_native_batch_norm_legit_no_training")
def batch_norm_with_statistics(x: Tensor, *given: Any) -> Any:
    """The backward operator takes its later results. PyTorch's own way to them is through an operator that writes."""
    *tensors, momentum, epsilon = given
    return decomposition_table[torch.ops.aten.native_batch_norm.default](x, *tensors, False, momentum, epsilon)


@decomposes("max.dim")
def maximum(x: Tensor, axis: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return x.amax(axis), x.argmax(axis)


@decomposes("min.dim")
def minimum(x: Tensor, axis: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return x.amin(axis), x.argmin(axis)


def adaptive_pool(reduce: Callable[..., Tensor], x: Tensor, counts: Sequence[Size]) -> Tensor:
    for axis, count in enumerate(map(int, counts), x.dim() - len(counts)):
        size = x.shape[axis]
        if size % count == 0:
            x = reduce(x.unflatten(axis, (count, size // count)), axis + 1)
        else:
            spans = [(i * size // count, ((i + 1) * size + count - 1) // count) for i in range(count)]
            x = torch.stack([reduce(x.narrow(axis, start, end - start), axis) for start, end in spans], axis)
    return x


@decomposes("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(x: Tensor, counts: Sequence[Size]) -> Tensor:
    return adaptive_pool(torch.mean, widen(x), counts)


@decomposes("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Tensor, counts: Sequence[Size]) -> tuple[Tensor, None]:
    return adaptive_pool(torch.amax, x, counts), None


@decomposes("addbmm")
def add_products(bias: Tensor, x: Tensor, y: Tensor, **factors: float) -> Tensor:
    return torch.addmm(bias, x.transpose(0, 1).flatten(1), y.flatten(0, 1), **factors)


@decomposes("_cdist_forward")
def distances(x: Tensor, y: Tensor, order: float, method: int | None) -> Tensor:
    return torch.linalg.vector_norm(x[..., :, None, :] - y[..., None, :, :], order, -1)


# The fused kernels that torch.nn's transformers use for inference.


@decomposes("_scaled_dot_product_flash_attention_for_cpu")
def attention_with_log_sums(*given: Any, **options: Any) -> None:
    raise Unsupported("for its result 1")  # PyTorch's decomposition puts something else there.


@decomposes("_native_multi_head_attention")
def multi_head_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    projected = map(functional.linear, (queries, keys, values), in_weight.chunk(3), in_bias.chunk(3))
    queries, keys, values = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projected)
    scores = queries @ keys.mT * (width // heads) ** -0.5
    if mask is not None:
        is_padding = mask_type == 1
        scores = scores + torch.where((mask[:, None, None] if is_padding else mask).bool(), -math.inf, 0)
    weights = scores.softmax(-1).to(values.dtype)
    out = functional.linear((weights @ values).transpose(1, 2).flatten(2), out_weight, out_bias)
    return out, weights.new_empty(0) if not needs_weights else weights.mean(1) if averages_weights else weights


@decomposes("_transformer_encoder_layer_fwd")
def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, norms_first, epsilon), norms, dense = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]
    activate = functional.gelu if uses_gelu else functional.relu

    def attend(y: Tensor) -> Tensor:
        arguments: list[Any] = [width, heads, *projections, mask, False, False, mask_type]
        return multi_head_attention(y, y, y, *arguments)[0]

    def feed_forward(y: Tensor) -> Tensor:
        return functional.linear(activate(functional.linear(y, *dense[:2])), *dense[2:])

    for block, (scale, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        norm = functools.partial(functional.layer_norm, normalized_shape=[width], weight=scale, bias=bias, eps=epsilon)
        x = x + block(norm(x)) if norms_first else norm(x + block(x))
    return x


# Reading at computed positions.


def count_up(size: Size, like: Tensor) -> Tensor:
    return torch.arange(size, device=like.device)


def pick(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """Replaces an axis by those of `positions`."""
    picked = x.index_select(axis, positions.flatten())
    return picked.reshape([*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]])


@decomposes("split_with_sizes")
def split(x: Tensor, sizes: Sequence[Size], axis: int = 0) -> list[Tensor]:
    ends = itertools.accumulate(sizes)
    return [torch.ops.aten.slice(x, axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


@decomposes("take")
def take(x: Tensor, positions: Tensor) -> Tensor:
    return pick(x.flatten(), 0, positions)


@decomposes("unfold")
def unfold(x: Tensor, axis: int, size: Size, step: Size) -> Tensor:
    x = torch.atleast_1d(x)
    starts = count_up((x.shape[axis] - size) // step + 1, x) * step
    return pick(x, axis % x.dim(), starts[:, None] + count_up(size, x)).movedim(axis % x.dim() + 1, -1)


@decomposes("diagonal")
def diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    steps = count_up(
        torch.sym_max(torch.sym_min(x.shape[first] + min(offset, 0), x.shape[second] - max(offset, 0)), 0), x
    )
    return x.movedim((first, second), (-2, -1))[..., steps - min(offset, 0), steps + max(offset, 0)]


@decomposes("diagonal_scatter")
def scatter_diagonal(x: Tensor, source: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    is_on_it = torch.diag_embed(torch.ones_like(source, dtype=torch.bool), offset, -2, -1)
    moved = x.movedim((first, second), (-2, -1))
    margins = (0, moved.shape[-1] - is_on_it.shape[-1], 0, moved.shape[-2] - is_on_it.shape[-2])
    placed = functional.pad(torch.diag_embed(source, offset, -2, -1), margins)
    return torch.where(functional.pad(is_on_it, margins), placed, moved).movedim((-2, -1), (first, second))


@decomposes("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    positions = (mask.flatten().cumsum(0) - 1).reshape(x.shape)
    return torch.where(mask, pick(source.flatten(), 0, positions), x) if source.numel() else x


def storage_positions(x: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Tensor:
    """Where the elements of a view lie in `x`, which must fill the memory that the view reaches."""
    first = 0 if offset is None else offset - x.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if not x.permute(memory_order(x)).is_contiguous() or first < 0 or last >= x.numel():
        raise Unsupported("where it reaches beyond its input")
    positions = torch.full((), first, dtype=torch.int64, device=x.device)
    for size, stride in zip(shape, strides, strict=True):
        positions = positions.unsqueeze(-1) + count_up(size, x) * stride
    return positions


@decomposes("as_strided")
def as_strided(x: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None = None) -> Tensor:
    return pick(x.permute(memory_order(x)).flatten(), 0, storage_positions(x, shape, strides, offset))


def merge_indices(x: Tensor, indices: Indices) -> tuple[list[int], Tensor]:
    """The axes that are indexed, and positions in those axes taken together."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise Unsupported("with a mask")
    positions: Any = 0
    for axis, index in given.items():
        positions = positions * x.shape[axis] + torch.where(index < 0, index + x.shape[axis], index).long()
    return list(given), positions


def are_adjacent(axes: Sequence[int]) -> bool:
    return axes[-1] - axes[0] == len(axes) - 1


@decomposes("index.Tensor", "_unsafe_index")
def index(x: Tensor, indices: Indices) -> Tensor:
    axes, positions = merge_indices(x, indices)
    if len(axes) == 1:
        return pick(x, axes[0], indices[axes[0]])
    place = axes[0] if are_adjacent(axes) else 0
    moved = x.movedim(axes, list(range(place, place + len(axes))))
    return pick(moved.flatten(place, place + len(axes) - 1), place, positions)


# Writing at computed positions.


@decomposes("index_put", "_unsafe_index_put")
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    *skipped, mask = indices
    if mask is not None and mask.dtype == torch.bool and values.numel() == 1 and all(i is None for i in skipped):
        spread = mask.reshape([*mask.shape, *[1] * (x.dim() - len(skipped) - mask.dim())])
        return torch.where(spread, x + values.reshape(()) if accumulate else values.reshape(()), x)
    axes, positions = merge_indices(x, indices)
    front = list(range(len(axes)))
    moved = x.movedim(axes, front)
    rest, place = moved.shape[len(axes) :], axes[0] if are_adjacent(axes) else 0
    updates = values.expand([*rest[:place], *positions.shape, *rest[place:]])
    updates = updates.movedim(list(range(place, place + positions.dim())), list(range(positions.dim())))
    rows = moved.reshape(math.prod(moved.shape[: len(axes)]), math.prod(rest))
    updates = updates.reshape(positions.numel(), rows.shape[1])
    if accumulate:
        rows = rows.index_add(0, positions.flatten(), updates)
    else:
        rows = rows.scatter(0, positions.flatten()[:, None].expand_as(updates), updates)
    return rows.reshape(moved.shape).movedim(front, axes)


@decomposes("as_strided_scatter")
def scatter_strided(
    x: Tensor, source: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None = None
) -> Tensor:
    order = memory_order(x)
    stored = index_put(x.permute(order).flatten(), [storage_positions(x, shape, strides, offset)], source)
    return stored.reshape(x.permute(order).shape).permute(inverse(order))


@decomposes("scatter_reduce")
def scatter_reduce(
    x: Tensor, axis: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    """What the lowering leaves: means, and reductions that forget the values that they land on."""
    if not include_self:
        x = x.scatter(axis, index, {"sum": 0, "mean": 0, "prod": 1}.get(reduce, source))
    if reduce != "mean":
        return x.scatter_reduce(axis, index, source, reduce)
    counts = torch.ones_like(x, dtype=torch.int32).scatter(axis, index, int(include_self))
    counts = counts.scatter_add(axis, index, torch.ones_like(index, dtype=torch.int32))
    if x.is_floating_point():
        return widen(x).scatter_add(axis, index, widen(source)) / counts
    return x.scatter_add(axis, index, source) // counts


@decomposes("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradient: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    scales: Tensor | None = None,
    includes_end: bool = False,
    padding: int = -1,
) -> tuple[Tensor, None, None, None]:
    rows = table[indices] if scales is None else table[indices] * scales[:, None]
    empty = table.new_zeros(offsets.shape[0] - includes_end, table.shape[1])
    bags = search_sorted(offsets, count_up(indices.shape[0], table), right=True) - 1
    bags = torch.where((indices == padding) | (bags < 0), empty.shape[0], bags)  # A scatter skips what is out of range.
    reduce = ("sum", "mean", "amax")[mode]
    return scatter_reduce(empty, 0, bags[:, None].expand_as(rows), rows, reduce, include_self=False), None, None, None


@decomposes("searchsorted.Tensor")
def search_sorted(
    edges: Tensor, x: Tensor, out_int32: bool = False, right: bool = False, side: str | None = None, sorter: Any = None
) -> Tensor:
    def is_past(value: Tensor, edge: Tensor) -> Tensor:
        return ~(value < edge if right or side == "right" else value <= edge)

    count = edges.shape[-1]
    if sorter is not None or statically_known_true(count <= MOST_COUNTED_EDGES):
        return is_past(x[..., None], edges if edges.dim() == 1 else edges[..., None, :]).sum(-1)
    # A binary search. Dynamic sizes take their steps eight at a time, so that few of them need a graph of their own.
    steps = 0
    while count >= 2**steps:
        steps += 1 if isinstance(count, int) else 8
    found = torch.zeros_like(x, dtype=torch.int64)
    for step in reversed(range(steps)):
        last = found + (2**step - 1)
        edge = pick(edges, 0, last) if edges.dim() == 1 else edges.gather(-1, last)
        found = torch.where((last < count) & is_past(x, edge), last + 1, found)
    return found


decomposes("bucketize.Tensor")(lambda x, edges, **options: search_sorted(edges, x, **options))
