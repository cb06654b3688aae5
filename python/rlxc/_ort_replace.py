"""Gives rlxc's sessions to code that imports `onnxruntime`."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

from rlxc import _ort, _ort_values

MODULE = "onnxruntime"
VERSION = "1.23.0"  # What the stand-in claims, for libraries that ask for a recent one.

REPLACED: tuple[Any, ...] = (
    _ort.InferenceSession,
    _ort.SessionOptions,
    _ort.get_available_providers,
    _ort.get_device,
    _ort_values.IOBinding,
    _ort_values.OrtValue,
)
# ONNX Runtime's own serve as well.
SUPPLIED: tuple[Any, ...] = (
    _ort.ExecutionMode,
    _ort.GraphOptimizationLevel,
    _ort.RunOptions,
    _ort.set_default_logger_severity,
)


def replace_onnxruntime() -> None:
    """From now on, `onnxruntime`'s sessions are rlxc's, also in the modules that have imported them already.

    ONNX Runtime need not be installed, unless a library uses its tools, such as the quantizer.
    """
    if MODULE not in sys.modules and importlib.util.find_spec(MODULE) is None:
        sys.modules[MODULE] = _stand_in()
    onnxruntime = importlib.import_module(MODULE)
    originals = [getattr(onnxruntime, ours.__name__) for ours in REPLACED]
    replacements = {id(theirs): ours for theirs, ours in zip(originals, REPLACED, strict=True)}
    for name, module in list(sys.modules.items()):
        # The sessions that exist already need their own classes. A lazy module would load if it were asked anything.
        if name.startswith(f"{MODULE}.capi") or not issubclass(type(module), ModuleType):
            continue
        namespace = object.__getattribute__(module, "__dict__")
        for key, value in list(namespace.items()):
            if id(value) in replacements:
                namespace[key] = replacements[id(value)]


def _stand_in() -> ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(MODULE, None))
    vars(module).update({ours.__name__: ours for ours in REPLACED + SUPPLIED}, __version__=VERSION)
    return module
