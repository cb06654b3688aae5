"""Checks what callers pass, so that the extension module sees only what it can take."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

from rlxc import _native
from rlxc._errors import InputError

Path = str | os.PathLike[str]
Target = str | Sequence[str]
Dims = Mapping[str, int | tuple[int, int]]

MOST_THREADS = 256
LARGEST_EXTENT = 2**31 - 1


def wrong(what: str, value: object, fix: str) -> InputError:
    shown = repr(value) if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
    return InputError(f"{what} cannot be {shown}", fix)


def encode_path(path: Path) -> bytes:
    if not isinstance(path, str | os.PathLike) or b"\0" in os.fsencode(path):
        raise wrong("a path", path, "pass a file's name, as a str or a pathlib.Path")
    return os.fsencode(path)


def feeds_of(inputs: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        raise wrong("the inputs", inputs, "pass a dict from each input's name to its tensor")
    return dict(inputs)


def whole_number(what: str, value: Any, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        raise wrong(what, value, f"give a whole number from {least} to {most}")
    return operator.index(value)


def make_options(
    target: Target = "auto",
    *,
    device: int | None = None,
    threads: int | None = None,
    fallback: bool = True,
    cache: bool = True,
    precision: str | None = None,
    dims: Dims | None = None,
    weights: Path | None = None,
    quantize: str | None = None,
) -> _native.Options:
    targets = target.split(",") if isinstance(target, str) else target
    if not isinstance(targets, Sequence) or not targets:
        raise wrong("target", target, f"use auto, {', '.join(_native.targets)}")
    if not isinstance(dims, Mapping | None):
        raise wrong("dims", dims, "pass a dict such as {'batch': 1, 'sequence': (1, 512)}")
    return _native.Options(
        targets=[str(name) for name in targets],
        device=None if device is None else whole_number("device", device, 0, LARGEST_EXTENT),
        threads=0 if threads is None else whole_number("threads", threads, 1, MOST_THREADS),
        fallback=bool(fallback),
        cache=bool(cache),
        precision=str(precision or ""),
        dims={str(name): _range_of(name, extent) for name, extent in (dims or {}).items()},
        weights=b"" if weights is None else encode_path(weights),
        quantize=str(quantize or ""),
    )


def _range_of(name: str, extent: int | tuple[int, int]) -> tuple[int, int]:
    low, high = extent if isinstance(extent, Sequence) and len(extent) == 2 else (extent, extent)
    what = f"the extent {name!r}"
    return whole_number(what, low, 0, LARGEST_EXTENT), whole_number(what, high, 0, LARGEST_EXTENT)
