"""What an ONNX file says about itself. The compiler skips that, and onnx may not be installed."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from rlxc import _native
from rlxc._arguments import Path
from rlxc._errors import ModelError


@dataclass
class ModelMetadata:
    producer_name: str = ""
    domain: str = ""
    version: int = 2**63 - 1  # What ONNX Runtime gives for a model that has none.
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    custom_metadata_map: dict[str, str] = field(default_factory=dict)
    # Of the inputs and outputs, as declared. An extent with no name is "".
    _shapes: dict[str, list[int | str]] = field(default_factory=dict, repr=False)


def read_metadata(model: Path | bytes) -> ModelMetadata:
    """`model` has been compiled, so if it does not read as ONNX it is another kind of model, which has no metadata."""
    try:
        if isinstance(model, bytes):
            return ModelMetadata(**_native.onnx_metadata(model, False))
        return (
            ModelMetadata(**_native.onnx_metadata(os.fsencode(model), True))
            if os.path.isfile(model)
            else ModelMetadata()
        )
    except ModelError:
        return ModelMetadata()
