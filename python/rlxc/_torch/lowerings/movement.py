"""Operators that move elements: views, gathers, scatters and sorts."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rlxc._native import Dim, Value
from rlxc._torch.builder import Builder, Operand, Size
from rlxc._torch.lowerings.common import TUPLE_LOWERINGS, lowers, operands, working_dtype
from rlxc._torch.lowerings.elementwise import arithmetic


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
