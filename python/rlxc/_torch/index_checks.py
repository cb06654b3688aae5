"""The ranges that PyTorch demands of indices. A rule takes the builder and the operator's arguments.

Only the graph's own operators are checked. What lowerings and decompositions gather and scatter is clamped or skipped.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rlxc._torch.builder import Builder, Size
from rlxc._torch.lowerings.common import working_dtype
from rlxc._torch.table import OperatorTable

INDEX_CHECKS = OperatorTable()
checks = INDEX_CHECKS.register


def require(b: Builder, indices: Tensor, size: Size, *, from_end: bool = False, ignored: Size | None = None) -> None:
    value = b.value(indices)
    if ignored is not None:
        is_ignored = b.onnx("Equal", b.value(indices, torch.int64), b.value(ignored, torch.int64))
        value = b.onnx("Where", is_ignored, b.value(0, indices.dtype), value)
    value.require_indices(b.dim(size), from_end)


def extent(x: Tensor, axis: int) -> Size:
    return x.shape[axis] if x.dim() else 1


@checks("embedding")
def embedding(b: Builder, table: Tensor, indices: Tensor, *rest: Any, **options: Any) -> None:
    require(b, indices, table.shape[0])


@checks("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(b: Builder, table: Tensor, indices: Tensor, offsets: Tensor, *rest: Any, **options: Any) -> None:
    require(b, indices, table.shape[0])
    require(b, offsets, indices.shape[0] + 1)


@checks("gather", "index_select", "index_add", "index_copy", "index_reduce", "scatter", "scatter_add", "scatter_reduce")
def along_axis(b: Builder, x: Tensor, axis: int, indices: Tensor, *rest: Any, **options: Any) -> None:
    require(b, indices, extent(x, axis))


@checks("index_fill")
def index_fill(b: Builder, x: Tensor, axis: int, indices: Tensor, value: Any) -> None:
    require(b, indices, extent(x, axis), from_end=True)


@checks("take", "put")
def flat(b: Builder, x: Tensor, indices: Tensor, *rest: Any, **options: Any) -> None:
    require(b, indices, x.numel(), from_end=True)


@checks("index.Tensor", "index_put")
def subscripts(b: Builder, x: Tensor, indices: Sequence[Tensor | None], *rest: Any, **options: Any) -> None:
    if any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in indices):
        return  # A mask is only supported alone.
    for index, size in zip(indices, x.shape, strict=False):
        if index is not None:
            require(b, index, size, from_end=True)


@checks("max_unpool2d", "max_unpool3d")
def max_unpool(b: Builder, x: Tensor, indices: Tensor, image: Sequence[Size], *rest: Any) -> None:
    require(b, indices, math.prod(image))


@checks("multinomial")
def multinomial(b: Builder, weights: Tensor, *rest: Any, **options: Any) -> None:
    """Weights must be finite and not negative, and each row needs one that is positive. Others give the index -1."""
    x, zero, infinity = (b.value(y, working_dtype(weights.dtype)) for y in (weights, 0, math.inf))
    is_proper = b.onnx("And", b.onnx("GreaterOrEqual", x, zero), b.onnx("Less", x, infinity))
    is_valid = b.onnx("And", is_proper, b.onnx("Greater", b.onnx("ReduceMax", x, axes=[-1]), zero))
    b.onnx("Where", is_valid, b.value(0), b.value(-1)).require_indices(b.dim(weights.shape[-1]), False)


@checks("nll_loss_forward", "nll_loss2d_forward")
def likelihood(b: Builder, x: Tensor, classes: Tensor, weights: Any, reduction: int, ignored: Size) -> None:
    require(b, classes, x.shape[min(x.dim() - 1, 1)], ignored=ignored)


@checks("multi_margin_loss")
def margin(b: Builder, x: Tensor, classes: Tensor, *rest: Any, **options: Any) -> None:
    require(b, classes, extent(x, -1))


@checks("multilabel_margin_loss_forward")
def multilabel_margin(b: Builder, x: Tensor, classes: Tensor, reduction: int) -> None:
    require(b, classes, extent(x, -1), ignored=-1)
