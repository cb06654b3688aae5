"""Tensors made from nothing: fills, ranges and random numbers."""

from typing import Any

import torch
from torch import Tensor

from rlxc._native import Value
from rlxc._torch.builder import Builder, Operand, Size, dtype_name
from rlxc._torch.lowerings.common import lowers, operands, working_dtype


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


@lowers("rand", "rand_like")
def uniform(b: Builder, out: Tensor, *model: Any, **placement: Any) -> Value:
    step = max(torch.finfo(out.dtype).eps / 2, 2**-32)  # Every multiple of it below 1 is exact.
    steps = b.onnx("Div", random_bits(b, out), b.value(int(step * 2**32), torch.uint32))
    return b.onnx("Mul", steps.cast(dtype_name(working_dtype(out.dtype))), *operands(b, out.dtype, step))


@lowers("randint", "randint_like")
def random_integers(b: Builder, out: Tensor, *given: Any, **placement: Any) -> Value:
    # The bounds follow a tensor to imitate, or precede a shape.
    *_, low, high = operands(b, torch.int64, 0, *(given[1:] if isinstance(given[0], Tensor) else given[:-1]))
    upper, lower = (random_bits(b, out).cast("u64") for _ in range(2))
    bits = b.onnx("Add", b.onnx("Mul", upper, b.value(2**32, torch.uint64)), lower)
    return b.onnx("Add", b.onnx("Mod", bits, b.onnx("Sub", high, low).cast("u64")).cast("i64"), low)


@lowers("bernoulli.p")
def bernoulli(b: Builder, out: Tensor, x: Tensor, chance: float, generator: None = None) -> Value:
    bits = random_bits(b, out)
    return b.onnx("LessOrEqual" if chance == 1 else "Less", bits, b.value(int(chance * (2**32 - 1)), torch.uint32))
