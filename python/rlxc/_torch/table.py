from collections.abc import Callable
from typing import Any, TypeVar

from torch._ops import OpOverload

Function = TypeVar("Function", bound=Callable[..., Any])


class OperatorTable:
    """Functions by operator name, so that an operator which this version of PyTorch lacks does no harm.

    "abs" stands for every overload of aten.abs and prims.abs, "view.default" for one overload of aten.view, and
    "prims.iota" for that operator alone.
    """

    def __init__(self) -> None:
        self._functions: dict[str, Callable[..., Any]] = {}

    def register(self, *names: str) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            self._functions.update(dict.fromkeys(names, function))
            return function

        return add

    def find(self, op: OpOverload) -> Callable[..., Any] | None:
        namespace, name, overload = str(op).split(".")
        spellings = {"aten": (f"{name}.{overload}", name), "prims": (f"prims.{name}", name)}.get(namespace, ())
        return next((self._functions[spelling] for spelling in spellings if spelling in self._functions), None)
