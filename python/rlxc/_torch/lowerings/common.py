"""The tables that lowerings register in, and the types that they compute in."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rlxc._native import Value
from rlxc._torch.builder import Builder, Operand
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


def lowers_each(family: Lowering, members: dict[Any, str]) -> None:
    """Each key is the family's first argument, for the operators that its value names."""
    for first_argument, names in members.items():
        lowers(*names.split())(functools.partial(family, first_argument))
