"""rlxc as an `onnx.backend.base.Backend`, for ONNX's own test runner. RLXC_TARGET picks the target."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from rlxc import _native, _structures
from rlxc._arguments import make_options
from rlxc._errors import InputError, ModelError
from rlxc._model import Model, compile

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_MOST_DECIDING_ELEMENTS = 64  # No larger tensor can be a shape.
_MOST_SPECIALISATIONS = 16


class _Prepared(base.BackendRep):  # type: ignore[misc]
    """If the values of some inputs decide a rank, an axis or an attribute, the model is compiled for each of them."""

    def __init__(self, model: onnx.ModelProto, target: str) -> None:
        self._model = model
        self._target = target
        self._inputs = _required_inputs(model)
        self._results = base.namedtupledict("Outputs", [info.name for info in model.graph.output])
        self._compiled = functools.lru_cache(_MOST_SPECIALISATIONS)(self._compile)
        self._deciding: list[str] | None = []
        try:
            self._compiled()
        except ModelError:
            if not any(map(_may_decide, self._inputs)):
                raise
            self._deciding = None  # It takes values to find them.

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        feeds = _by_name(inputs, self._inputs)
        if self._deciding is None:
            self._deciding = self._find_deciding(feeds)
        model = self._compiled(*(_serialize(name, feeds.pop(name)) for name in self._deciding))
        outputs = model.run({name: _to_bytes(value) for name, value in feeds.items()})
        return self._results(
            *(
                _from_bytes(outputs[info.name], info) if info.name in outputs else _structures.gather(info, outputs)
                for info in self._model.graph.output
            )
        )

    def _find_deciding(self, feeds: dict[str, Any]) -> list[str]:
        """Fixes every input that might be needed, and frees each one that the importer can do without."""
        fixed = {info.name: _serialize(info.name, feeds[info.name]) for info in self._inputs if _may_decide(info)}
        for name in list(fixed):
            others = [tensor for other, tensor in fixed.items() if other != name]
            try:
                _native.Source.parse(self._with_weights(others), make_options())
            except ModelError:
                continue
            del fixed[name]
        return list(fixed)

    def _compile(self, *weights: bytes) -> Model:
        return compile(self._with_weights(weights), self._target, fallback=False)

    def _with_weights(self, weights: Sequence[bytes]) -> bytes:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.graph.initializer.extend(map(onnx.TensorProto.FromString, weights))
        return bytes(model.SerializeToString())


class _PreparedWithStructures(base.BackendRep):  # type: ignore[misc]
    """A model with sequences or optionals among its inputs is compiled for each structure that they have."""

    def __init__(self, model: onnx.ModelProto, target: str) -> None:
        self._inputs = _required_inputs(model)
        self._prepared = functools.lru_cache(_MOST_SPECIALISATIONS)(
            lambda *structures: _Prepared(_structures.with_structures(model, dict(structures)), target)
        )

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        feeds = _by_name(inputs, self._inputs)
        names = [info.name for info in self._inputs if _structures.is_structured(info)]
        structures = [(name, _structures.flatten(name, feeds.pop(name), feeds)) for name in names]
        return self._prepared(*structures).run(feeds)


def _required_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in weights]


def _by_name(inputs: Any, infos: list[onnx.ValueInfoProto]) -> dict[str, Any]:
    names = [info.name for info in infos]
    if not isinstance(inputs, Mapping):
        values = inputs if isinstance(inputs, Sequence) else [inputs]
        inputs = dict(zip(names, values, strict=True)) if len(values) == len(names) else {}
    if not set(names) <= set(inputs):
        raise InputError("these are not the model's inputs", f"give one tensor for each of {', '.join(names)}")
    return {n: numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for n, x in inputs.items()}


def _serialize(name: str, value: Any) -> bytes:
    return bytes(numpy_helper.from_array(np.asarray(value), name).SerializeToString())


def _to_bytes(value: Any) -> Any:
    """A type that is narrower than rlxc's own takes a byte: an integer as it is, and a float as its bits."""
    name = value.dtype.name if isinstance(value, np.ndarray | np.generic) else ""
    if name in ("int2", "int4", "uint2", "uint4"):
        return value.astype(name[:-1] + "8")
    return value.view(np.uint8) if name.startswith(("float4_", "float8_")) else value


def _from_bytes(array: Any, info: onnx.ValueInfoProto) -> Any:
    if array.dtype.itemsize > 1 or not info.type.tensor_type.elem_type:
        return array
    dtype = helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
    return array.view(dtype) if dtype.name.startswith(("float4_", "float8_")) else array.astype(dtype, copy=False)


def _may_decide(info: onnx.ValueInfoProto) -> bool:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return False
    elements = math.prod(extent.dim_value for extent in tensor.shape.dim)  # 0 if any is symbolic.
    is_index = tensor.elem_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    is_scales = tensor.elem_type == onnx.TensorProto.FLOAT and len(tensor.shape.dim) == 1 and elements > 0
    return elements == 1 or ((is_index or is_scales) and elements <= _MOST_DECIDING_ELEMENTS)


def _value_info(name: str, value: Any) -> onnx.ValueInfoProto:
    array = np.asarray(value)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


class Backend(base.Backend):  # type: ignore[misc]
    """The device "CPU" stands for RLXC_TARGET, or without it the CPU. A missing target is an error."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        target = "cuda" if device.startswith("CUDA") else "cpu"
        has_structures = any(map(_structures.is_structured, model.graph.input))
        return (_PreparedWithStructures if has_structures else _Prepared)(
            model, os.environ.get("RLXC_TARGET") or target
        )

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> Any:
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs, strict=True))
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], node.op_type, [_value_info(*feed) for feed in feeds.items()], outputs)
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.startswith("CPU") or (device.startswith("CUDA") and bool(_native.devices("cuda")))


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
