"""A compiler and runtime for neural networks. What is not listed here, or in `rlxc.backend`, is private."""

import importlib
from types import ModuleType

from rlxc._errors import DeviceError, Error, InputError, ModelError
from rlxc._generation import Token
from rlxc._kernel import Kernel
from rlxc._model import Device, Model, Port, compile, devices, load
from rlxc._native import version as __version__
from rlxc._ort import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from rlxc._ort_replace import replace_onnxruntime
from rlxc._ort_values import IOBinding, OrtValue
from rlxc._package import Package

__all__ = [
    "Device",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "Kernel",
    "Model",
    "ModelError",
    "OrtValue",
    "Package",
    "Port",
    "RunOptions",
    "SessionOptions",
    "Token",
    "__version__",
    "compile",
    "devices",
    "get_available_providers",
    "get_device",
    "load",
    "replace_onnxruntime",
    "set_default_logger_severity",
]


def __getattr__(name: str) -> ModuleType:
    # `backend` needs onnx, which is optional.
    if name == "backend":
        return importlib.import_module("rlxc.backend")
    raise AttributeError(f"module 'rlxc' has no attribute {name!r}")
