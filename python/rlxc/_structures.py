"""Sequences and optionals among a model's inputs and outputs, as plain tensors."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

Kind = tuple[int, int]  # A tensor's element type and rank.
Structure = None | Kind | tuple[Kind, ...]  # Of an empty optional, a tensor or a sequence.


def is_structured(info: onnx.ValueInfoProto) -> bool:
    return info.type.WhichOneof("value") in ("sequence_type", "optional_type")


def flatten(name: str, value: Any, feeds: dict[str, Any]) -> Structure:
    """Adds the tensors that a value holds to `feeds`."""

    def add(name: str, tensor: Any) -> Kind:
        array = feeds[name] = np.asarray(tensor)
        return helper.np_dtype_to_tensor_dtype(array.dtype), array.ndim

    if isinstance(value, list | tuple):
        return tuple(add(f"{name}.{position}", tensor) for position, tensor in enumerate(value))
    return None if value is None else add(name, value)


def with_structures(model: onnx.ModelProto, structures: Mapping[str, Any]) -> onnx.ModelProto:
    """A model that takes those tensors, and puts each of these inputs together from them."""
    inputs = [info for info in model.graph.input if info.name not in structures]
    nodes = []
    for name, structure in structures.items():
        if structure is None:
            nodes.append(helper.make_node("Optional", [], [name]))
            continue
        is_tensor = structure and isinstance(structure[0], int)
        kinds = {name: structure} if is_tensor else {f"{name}.{i}": kind for i, kind in enumerate(structure)}
        inputs += [helper.make_tensor_value_info(part, code, [None] * rank) for part, (code, rank) in kinds.items()]
        if not is_tensor:
            nodes.append(helper.make_node("SequenceConstruct", list(kinds), [name]))
    flat = onnx.ModelProto()
    flat.CopyFrom(model)
    del flat.graph.input[:], flat.graph.node[:]
    flat.graph.input.extend(inputs)
    flat.graph.node.extend([*nodes, *model.graph.node])
    return flat


def gather(info: onnx.ValueInfoProto, outputs: Mapping[str, Any]) -> Any:
    """An output that the importer has left out, or has listed as NAME.0, NAME.1 and so on."""
    names = itertools.takewhile(outputs.__contains__, (f"{info.name}.{position}" for position in itertools.count()))
    return [outputs[name] for name in names] or (None if info.type.HasField("optional_type") else [])
