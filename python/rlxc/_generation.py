from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator
from typing import Any

from rlxc import _native
from rlxc._arguments import whole_number, wrong

LARGEST_ID = 2**63 - 1


class Token(str):
    """The whole characters that a new token completes, which may be none, and its `id`."""

    id: int


def token_ids(what: str, ids: Iterable[int]) -> list[int]:
    if not isinstance(ids, Iterable) or isinstance(ids, str | bytes):
        raise wrong(what, ids, "pass a list of token ids")
    return [whole_number(f"a token in {what}", token, 0, LARGEST_ID) for token in ids]


def real_number(what: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise wrong(what, value, "give a number")
    return float(value)


def steps_of(generator: _native.Generator) -> Iterator[Token]:
    """As a Python generator, it cannot be advanced by two threads at once."""
    while step := generator.next():
        token = Token(step[1])
        token.id = step[0]
        yield token
