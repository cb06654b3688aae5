"""ONNX Runtime's calling convention, so that `import rlxc as ort` is all that a script changes."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlxc import _native
from rlxc._arguments import MOST_THREADS, Path, feeds_of, wrong
from rlxc._errors import InputError
from rlxc._model import Port, compile
from rlxc._onnx_metadata import ModelMetadata, read_metadata
from rlxc._ort_values import IOBinding, OrtValue, tensor_type, unwrapped

Provider = str | tuple[str, Mapping[str, Any]]

PROVIDERS = {"cuda": "CUDAExecutionProvider", "vulkan": "VulkanExecutionProvider", "cpu": "CPUExecutionProvider"}
TARGETS = {provider: target for target, provider in PROVIDERS.items()} | {"TensorrtExecutionProvider": "cuda"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """`intra_op_num_threads` and the free dimensions take effect. The rest tune what rlxc does not have."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    _dims: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_free_dimension_override_by_name(self, name: str, extent: int, /) -> None:
        self._dims[name] = extent

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entries[key]


@dataclass
class RunOptions:
    """Accepted, and without effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        pass


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """A model, compiled for the first of `providers` that is there. With none, for the best device."""

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **ignored: object,
    ) -> None:
        self._source = path_or_bytes
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._options = sess_options or SessionOptions()
        if self._options.enable_profiling or self._options.optimized_model_filepath:
            warnings.warn("rlxc writes no profile or optimized model; see `rlxc bench --trace`", RuntimeWarning, 2)
        self.set_providers(providers, provider_options)
        # Now, while the file is sure to be there.
        is_readable = isinstance(path_or_bytes, str | os.PathLike | bytes)
        self._metadata = read_metadata(path_or_bytes) if is_readable else ModelMetadata()

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Returns the outputs named or, with None, all of them."""
        wanted = self._find_outputs(output_names)
        return self._runner.run(input_feed if type(input_feed) is dict else feeds_of(input_feed), wanted)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: unwrapped(value) for name, value in feeds_of(input_dict_ort_values).items()}
        return [OrtValue(tensor) for tensor in self.run(output_names, feeds)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not isinstance(iobinding, IOBinding) or iobinding._session is not self:
            raise InputError("the binding is not one of this session's", "make it with the session's `io_binding`")
        iobinding._run(self._runner)

    def _find_outputs(self, names: Sequence[str] | None) -> list[int]:
        try:
            return [self._positions[name] for name in names] if names else self._all_outputs
        except (KeyError, TypeError):
            fix = f"pass None, or a list of some of {', '.join(map(repr, self._positions))}"
            raise InputError(f"{names!r} are not all outputs of the model", fix) from None

    def get_inputs(self) -> list[NodeArg]:
        return self._describe(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._describe(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._describe(self._model.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    @property
    def providers(self) -> list[str]:
        return self.get_providers()

    def get_providers(self) -> list[str]:
        """The provider in use, and then the CPU's, as in ONNX Runtime."""
        return list(dict.fromkeys([PROVIDERS[self._model.target], PROVIDERS["cpu"]]))

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        chosen = {PROVIDERS[self._model.target]: {"device_id": str(self._device)}} if self._device is not None else {}
        return {provider: chosen.get(provider, {}) for provider in self.get_providers()}

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        target, device = _choose_device(providers, provider_options) if providers else ("auto", None)
        threads = min(self._options.intra_op_num_threads, MOST_THREADS) or None
        dims = getattr(self._options, "_dims", None)  # ONNX Runtime's own options do not tell theirs.
        self._model = compile(self._source, target, device=device, threads=threads, dims=dims)
        self._device = device
        self._runner = self._model._runner
        self._positions = {port.name: position for position, port in enumerate(self._model.outputs)}
        self._all_outputs = list(self._positions.values())

    def disable_fallback(self) -> None:
        """Without effect: a run never moves to another provider."""

    def _describe(self, ports: list[Port]) -> list[NodeArg]:
        # The importer's names for the extents that have none.
        unnamed = {f"{port.name}_{axis}" for port in self._model.inputs for axis in range(len(port.shape))}

        def describe(port: Port) -> NodeArg:
            shape: list[int | str | None] = [None if extent in unnamed else extent for extent in port.shape]
            declared = self._metadata._shapes.get(port.name, [])
            for axis, extent in enumerate(declared if len(declared) == len(shape) else []):
                if extent != "" and not isinstance(shape[axis], int):
                    shape[axis] = extent  # Libraries compute their buffers' sizes from these names.
            return NodeArg(port.name, tensor_type(port.dtype), shape)

        return [describe(port) for port in ports]


def get_available_providers() -> list[str]:
    return [provider for target, provider in PROVIDERS.items() if _has_hardware(target)]


def get_device() -> str:
    return "GPU" if _has_hardware("cuda") else "CPU"


def set_default_logger_severity(severity: int, /) -> None:
    """Without effect: rlxc speaks only through Python's warnings."""


def _has_hardware(target: str) -> bool:
    return any(not is_software for _, _, is_software in _native.devices(target))


def _choose_device(
    providers: Sequence[Provider], provider_options: Sequence[Mapping[str, Any]] | None
) -> tuple[str, int | None]:
    if isinstance(providers, str):
        raise wrong("providers", providers, "pass a list of them")
    for position, provider in enumerate(providers):
        listed = provider_options[position] if provider_options and position < len(provider_options) else {}
        name, options = (provider, listed) if isinstance(provider, str) else provider
        if name == PROVIDERS["cpu"]:
            break
        if name in TARGETS and _native.devices(TARGETS[name]):
            return TARGETS[name], int(options["device_id"]) if "device_id" in options else None
        warnings.warn(f"the provider {name!r} is not available; `rlxc devices` lists what is", RuntimeWarning, 4)
    return "cpu", None
