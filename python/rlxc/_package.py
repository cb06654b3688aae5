from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from rlxc import _native
from rlxc._arguments import Path, encode_path

if TYPE_CHECKING:
    from numpy.typing import NDArray

Entry = TypeVar("Entry")


class Package:
    """The contents of an `.rlxp` file or folder, each read on request. None of its code is run.

    Attributes:
        tensors: Read-only arrays, which view the file unless they are compressed. A quantized tensor is its bytes.
        sidecars: Everything else, such as executables.
    """

    def __init__(self, path: Path) -> None:
        package = _native.Package.open(encode_path(path))
        self.tensors: Mapping[str, NDArray[Any]] = _Entries(package.tensors, package.tensor)
        self.sidecars: Mapping[str, bytes] = _Entries(package.sidecars, package.sidecar)


class _Entries(Mapping[str, Entry]):
    def __init__(self, names: list[str], read: Callable[[str], Entry]) -> None:
        self._names = dict.fromkeys(names)
        self._read = read

    def __getitem__(self, name: str) -> Entry:
        if name not in self:
            raise KeyError(name)
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
