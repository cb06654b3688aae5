"""What an ONNX file says about itself. The compiler skips that, and onnx may not be installed."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from rlxc._arguments import Path

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


@dataclass
class ModelMetadata:
    producer_name: str = ""
    domain: str = ""
    version: int = 2**63 - 1  # What ONNX Runtime gives for a model that has none.
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def read_metadata(model: Path | bytes) -> ModelMetadata:
    """`model` has been compiled, so it is well formed. Any other kind of model has no metadata."""
    if not isinstance(model, bytes) and not os.path.isfile(model):
        return ModelMetadata()
    contents = memoryview(model if isinstance(model, bytes) else _map(model))
    metadata = ModelMetadata()
    is_onnx = contents[0] == 1 << 3 | VARINT  # Its IR version comes first.
    for number, value in _fields(contents) if is_onnx else ():
        match number, value:
            case 2, memoryview() as text:
                metadata.producer_name = _text(text)
            case 4, memoryview() as text:
                metadata.domain = _text(text)
            case 5, int() as version:
                metadata.version = version
            case 6, memoryview() as text:
                metadata.description = _text(text)
            case 7, memoryview() as graph:
                metadata.graph_name, metadata.graph_description = _texts(graph, 2, 10)
            case 14, memoryview() as entry:
                key, meaning = _texts(entry, 1, 2)
                metadata.custom_metadata_map[key] = meaning
    return metadata


def _map(path: Path) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _text(value: memoryview) -> str:
    return str(value, errors="replace")


def _texts(message: memoryview, *numbers: int) -> list[str]:
    found = {n: _text(value) for n, value in _fields(message) if n in numbers and isinstance(value, memoryview)}
    return [found.get(number, "") for number in numbers]


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    while message:
        tag, message = _varint(message)
        number, kind = divmod(tag, 8)
        if kind in (FIXED32, FIXED64):
            message = message[4 if kind == FIXED32 else 8 :]
            continue
        value, message = _varint(message)
        yield number, message[:value] if kind == DELIMITED else value
        if kind == DELIMITED:
            message = message[value:]


def _varint(message: memoryview) -> tuple[int, memoryview]:
    value = 0
    for position, byte in enumerate(message):
        value |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return value, message[position + 1 :]
    return value, message[:0]
