"""Convolutions and pools."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rlxc._native import Value
from rlxc._torch.builder import Builder, Size, Unsupported
from rlxc._torch.lowerings.common import lowers, lowers_each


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


lowers_each(max_pool, MAX_POOLS)
lowers_each(average_pool, AVERAGE_POOLS)
