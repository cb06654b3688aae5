"""ONNX Runtime's tensors and bindings."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rlxc import _native
from rlxc._arguments import wrong
from rlxc._errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from rlxc._ort import InferenceSession

# NumPy's names, by ONNX's numbers.
ELEMENT_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16",
}  # fmt: skip


def tensor_type(dtype: np.dtype[Any]) -> str:
    return "tensor({})".format({"float32": "float", "float64": "double"}.get(dtype.name, dtype.name))


def _dtype_of(element_type: Any) -> np.dtype[Any]:
    """Of a NumPy type, or of ONNX's number for one."""
    import numpy as np

    given = ELEMENT_TYPES.get(element_type, "") if isinstance(element_type, int) else element_type
    if isinstance(given, str) and given == "bfloat16":
        import ml_dtypes

        given = ml_dtypes.bfloat16
    try:
        dtype: np.dtype[Any] = np.dtype(given)
    except TypeError:
        raise wrong("element_type", element_type, "pass a NumPy type, or ONNX's number for one") from None
    return dtype


def _is_cuda(device_type: str) -> bool:
    if device_type not in ("cpu", "cuda"):
        raise wrong("device_type", device_type, 'use "cpu" or "cuda"')
    return device_type == "cuda"


def _tensor_at(address: int, device_type: str, device_id: int, element_type: Any, shape: Sequence[int]) -> Any:
    import numpy as np

    dtype, shape = _dtype_of(element_type), tuple(shape)
    if not address and all(shape):
        raise wrong("buffer_ptr", address, "pass the address of the tensor's memory")
    if _is_cuda(device_type):
        return _native.CudaTensor.wrap(address, shape, dtype, device_id)
    if not address:
        return np.empty(shape, dtype)
    interface = {"data": (address, False), "shape": shape, "typestr": dtype.str, "version": 3}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface)).view(dtype)


class OrtValue:
    """A tensor on the host or on a CUDA device."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor  # A NumPy array or a CudaTensor.

    @classmethod
    def ortvalue_from_numpy(cls, array: Any, /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """On the host it shares the array's memory, if that is dense."""
        import numpy as np

        dense = np.asarray(array, order="C")
        return cls(_native.CudaTensor.upload(dense, device_id) if _is_cuda(device_type) else dense)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, /, onnx_element_type: int) -> OrtValue:
        return cls.ortvalue_from_numpy(data.view(_dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        import numpy as np

        dtype = _dtype_of(element_type)
        is_cuda = _is_cuda(device_type)
        return cls(_native.CudaTensor.empty(tuple(shape), dtype, device_id) if is_cuda else np.empty(shape, dtype))

    def _is_cuda(self) -> bool:
        return hasattr(self._tensor, "ordinal")

    def numpy(self) -> Any:
        return self._tensor.numpy() if self._is_cuda() else self._tensor

    def update_inplace(self, data: Any) -> None:
        import numpy as np

        array = np.asarray(data, order="C")
        if (array.dtype, list(array.shape)) != (self._tensor.dtype, self.shape()):
            cause = f"the value is {self._tensor.dtype}{self.shape()}, and the data {array.dtype}{list(array.shape)}"
            raise InputError(cause, "pass data of the value's type and shape")
        if self._is_cuda():
            self._tensor.write(array)
        else:
            self._tensor[...] = array

    def data_ptr(self) -> int:
        return int(self._tensor.address if self._is_cuda() else self._tensor.ctypes.data)

    def device_name(self) -> str:
        return "cuda" if self._is_cuda() else "cpu"

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return tensor_type(self._tensor.dtype)

    def element_type(self) -> int:
        return next(number for number, name in ELEMENT_TYPES.items() if name == self._tensor.dtype.name)

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy as np

        return (np.array if copy else np.asarray)(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()


def unwrapped(value: Any) -> Any:
    return value._tensor if isinstance(value, OrtValue) else value


class IOBinding:
    """Where `run_with_iobinding` reads its inputs and writes its outputs. Bound memory is used in place."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[int, Any] = {}  # By position: a tensor or, if each run allocates one, "cpu" or "cuda".
        self._results: list[Any] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = _tensor_at(buffer_ptr, device_type, device_id, element_type, shape)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = unwrapped(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._bind_output(name, "cuda" if _is_cuda(device_type) else "cpu")
        elif element_type is None or shape is None:
            raise InputError(f"output {name!r} has a buffer of no known type", "pass `element_type` and `shape` too")
        else:
            self._bind_output(name, _tensor_at(buffer_ptr, device_type, device_id, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, unwrapped(ortvalue))

    def _bind_output(self, name: str, place: Any) -> None:
        self._outputs[self._session._find_outputs([name])[0]] = place

    def _run(self, runner: _native.Runner) -> None:
        if not self._outputs:
            raise InputError("no output is bound", "call `bind_output` for each one that you want")
        into = {position: place for position, place in self._outputs.items() if not isinstance(place, str)}
        on_device = [
            position for position, place in self._outputs.items() if isinstance(place, str) and place == "cuda"
        ]
        self._results = runner.run(self._inputs, list(self._outputs), into=into, on_device=on_device)

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order in which they were bound."""
        if self._results is None:
            raise InputError("there are no outputs yet", "call `run_with_iobinding` first")
        return [OrtValue(tensor) for tensor in self._results]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy() if value._is_cuda() else value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        """A run waits for the default stream itself."""

    def synchronize_outputs(self) -> None:
        """A run has ended when it returns."""
