"""Writes a custom kernel in Python. This only makes kernel text, which the compiler checks."""

from __future__ import annotations

import numbers
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn, Self, TypeAlias

from rlxc._arguments import Path, encode_path, wrong
from rlxc._errors import InputError, ModelError

_Operand: TypeAlias = "Value | bool | int | float"
_Extents = Sequence[int | str]

_MOST_BYTES = 1 << 20  # The compiler refuses a longer text.


def _checked(what: str, text: object, signs: str = "") -> str:
    if not isinstance(text, str) or not re.fullmatch(rf"[\w{re.escape(signs)}]+", text, re.ASCII):
        raise wrong(what, text, f"use letters, digits and {' '.join('_' + signs).strip()}")
    return text


def _spell_extents(extents: _Extents) -> str:
    if isinstance(extents, str) or not isinstance(extents, Sequence):
        raise wrong("a shape", extents, "pass a list such as ['n', 3]")
    return f"[{', '.join(_checked('an extent', str(extent), '+-*/%(), ') for extent in extents)}]"


def _operator(form: str) -> Callable[[Value, _Operand], Value]:
    return lambda a, b: a._kernel._bind(form.format(a._name, a._kernel._spell(b)))


class Value:
    """The result of an operation. A Python number beside it takes its type."""

    __array_ufunc__ = None  # So that a NumPy scalar on the left leaves the operation to this class.

    def __init__(self, kernel: Kernel, name: str) -> None:
        self._kernel = kernel
        self._name = name

    __add__, __radd__ = _operator("{0} + {1}"), _operator("{1} + {0}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __mul__, __rmul__ = _operator("{0} * {1}"), _operator("{1} * {0}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __mod__, __rmod__ = _operator("{0} % {1}"), _operator("{1} % {0}")
    __and__, __rand__ = _operator("{0} & {1}"), _operator("{1} & {0}")
    __or__, __ror__ = _operator("{0} | {1}"), _operator("{1} | {0}")
    __xor__, __rxor__ = _operator("{0} ^ {1}"), _operator("{1} ^ {0}")
    __lshift__, __rlshift__ = _operator("{0} << {1}"), _operator("{1} << {0}")
    __rshift__, __rrshift__ = _operator("{0} >> {1}"), _operator("{1} >> {0}")
    __lt__, __le__ = _operator("{0} < {1}"), _operator("{0} <= {1}")
    __gt__, __ge__ = _operator("{0} > {1}"), _operator("{0} >= {1}")
    __eq__, __ne__ = _operator("{0} == {1}"), _operator("{0} != {1}")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return self._kernel._bind(f"-{self._name}")

    def __invert__(self) -> Value:
        return self._kernel._bind(f"~{self._name}")

    def __bool__(self) -> NoReturn:
        raise InputError("a kernel's value is not known until it runs", "use `with k.when(x)`, and &, | and ~")


def _update(sign: str) -> Callable[[Variable, _Operand], Variable]:
    return lambda variable, x: variable._assign(f"{variable._name} {sign} {variable._kernel._spell(x)}")


class Variable(Value):
    """A value that `set`, `+=` and the like can change, as far as the end of the block that made it."""

    def get(self) -> Value:
        """What it holds now, which later changes leave as it is."""
        return self._kernel._bind(self._name)

    def set(self, x: _Operand) -> None:
        self._assign(self._kernel._spell(x))

    __iadd__, __isub__, __imul__, __itruediv__, __imod__ = map(_update, "+-*/%")
    __iand__, __ior__, __ixor__, __ilshift__, __irshift__ = map(_update, ["&", "|", "^", "<<", ">>"])

    def _assign(self, expression: str) -> Self:
        self._kernel._write(f"{self._name} = {expression}")
        return self


class Buffer:
    """An input, an output or shared memory. An index counts its elements in row-major order."""

    __iter__ = None  # Or iterating would index it for ever.

    def __init__(self, kernel: Kernel, name: str) -> None:
        self._kernel = kernel
        self._name = name

    def length(self) -> Value:
        return self._kernel._bind(f"length({self._name})")

    def __getitem__(self, index: _Operand) -> Value:
        return self._kernel._bind(f"{self._name}[{self._kernel._spell(index)}]")

    def __setitem__(self, index: _Operand, x: _Operand) -> None:
        self._kernel._write(f"{self._name}[{self._kernel._spell(index)}] = {self._kernel._spell(x)}")

    def atomic(self, combine: str, index: _Operand, x: _Operand) -> Value:
        """Gives the old element. `combine` is "add", "min", "max", "and", "or", "xor" or "exchange"."""
        return self._kernel.call(f"atomic_{combine}", Value(self._kernel, self._name), index, x)


class Kernel:
    """A kernel, for `rlxc.compile`. For an ONNX operator, the name is its domain, a dot, and its type."""

    def __init__(self, name: str) -> None:
        self._name = _checked("a kernel's name", name, ".-:/ ")
        # Each line, with the place in the caller's code that wrote it.
        self._declarations = [("rlxc-kernel 1", ""), (f'name "{name}"', "")]
        self._launch: list[tuple[str, str]] = []
        self._body: list[tuple[str, str]] = []
        self._depth = 0
        self._values = 0

    def input(self, name: str, dtype: str, shape: _Extents) -> Buffer:
        return self._declare("input", name, dtype, shape)

    def output(self, name: str, dtype: str, shape: _Extents) -> Buffer:
        return self._declare("output", name, dtype, shape)

    def shared(self, name: str, dtype: str, shape: _Extents) -> Buffer:
        return self._declare("shared", name, dtype, shape)

    def attribute(self, name: str, dtype: str, default: float | None = None) -> Value:
        ending = "" if default is None else f" = {self._spell(default)}"
        value = self.extent(name)
        self._declarations.append((f"attribute {name}: {_checked('a type', dtype)}{ending}", _caller()))
        return value

    def extent(self, name: str) -> Value:
        """One that an input's shape names."""
        return Value(self, _checked("a name", name))

    def launch(self, invocations: _Extents, workgroup: Sequence[int]) -> None:
        self._launch = [(f"launch {_spell_extents(invocations)} workgroup {_spell_extents(workgroup)}", _caller())]

    def call(self, function: str, *arguments: _Operand) -> Value:
        """Calls one of the language's functions, such as "exp", "select" or "f32"."""
        return self._bind(f"{_checked('a function', function)}({', '.join(map(self._spell, arguments))})")

    def global_id(self, axis: int) -> Value:
        return self.call("global_id", axis)

    def local_id(self, axis: int) -> Value:
        return self.call("local_id", axis)

    def group_id(self, axis: int) -> Value:
        return self.call("group_id", axis)

    def var(self, initial: _Operand) -> Variable:
        return Variable(self, self._bind(self._spell(initial), "var")._name)

    def barrier(self) -> None:
        self._write("barrier()")

    def output_barrier(self) -> None:
        self._write("output_barrier()")

    def return_(self) -> None:
        self._write("return")

    def when(self, condition: _Operand) -> AbstractContextManager[None]:
        return self._block(f"if {self._spell(condition)}", None)

    def otherwise(self) -> AbstractContextManager[None]:
        """Straight after a `when`."""
        return self._block("else", None)

    def loop(self, start: _Operand, stop: _Operand) -> AbstractContextManager[Value]:
        index = self._fresh()
        return self._block(f"for {index._name} in {self._spell(start)} .. {self._spell(stop)}", index)

    def function(self, *dtypes: str) -> Callable[[Callable[..., _Operand]], Callable[..., Value]]:
        """A decorator that defines a function of the kernel's own, with parameters of these types."""

        def define(body: Callable[..., _Operand]) -> Callable[..., Value]:
            name, values = self._fresh()._name, [self._fresh() for _ in dtypes]
            parameters = (f"{x._name}: {_checked('a type', dtype)}" for x, dtype in zip(values, dtypes, strict=True))
            with self._block(f"function {name}({', '.join(parameters)})", None):
                self._write(f"return {self._spell(body(*values))}")
            return lambda *arguments: self.call(name, *arguments)

        return define

    def text(self) -> str:
        """What `rlxc --kernel FILE` reads."""
        return "".join(f"{text}\n" for text, _ in self._lines())

    def _lines(self) -> list[tuple[str, str]]:
        if not self._launch:
            raise InputError(f"the kernel {self._name} has no launch", "call its launch(invocations, workgroup)")
        return [*self._declarations, *self._launch, *self._body, ("end", "")]

    def _locate(self, message: str) -> str:
        """The compiler's message, with the caller's code in place of a line of this kernel's text."""
        places = {str(number): place for number, (_, place) in enumerate(self._lines(), 1)}
        pattern = rf'(kernel "?{re.escape(self._name)}"?: )(line (\d+))'
        return re.sub(pattern, lambda found: found[1] + (places.get(found[3]) or found[2]), message)

    def _declare(self, role: str, name: str, dtype: str, shape: _Extents) -> Buffer:
        text = f"{role} {_checked('a name', name)}: {_checked('a type', dtype)}{_spell_extents(shape)}"
        self._declarations.append((text, _caller()))
        return Buffer(self, name)

    def _spell(self, x: _Operand) -> str:
        if isinstance(x, Value) and x._kernel is self:
            return x._name
        if isinstance(x, bool):
            return "true" if x else "false"
        if isinstance(x, numbers.Real):
            return str(int(x) if isinstance(x, numbers.Integral) else float(x))
        raise wrong("an operand", x, "pass a number, or a value of the same kernel")

    def _fresh(self) -> Value:
        self._values += 1
        return Value(self, f"_{self._values}")

    def _bind(self, expression: str, keyword: str = "let") -> Value:
        value = self._fresh()
        self._write(f"{keyword} {value._name} = {expression}")
        return value

    def _write(self, text: str) -> None:
        self._body.append(("  " * self._depth + text, _caller()))

    @contextmanager
    def _block(self, opening: str, given: Any) -> Iterator[Any]:
        self._write(opening + " {")
        self._depth += 1
        yield given
        self._depth -= 1
        self._write("}")


def text_of(kernel: Kernel | Path) -> bytes:
    if isinstance(kernel, Kernel):
        return kernel.text().encode()
    try:
        with open(encode_path(kernel), "rb") as file:
            return file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ModelError(f"cannot read '{kernel}': {error.strerror}", "pass a Kernel, or its text's path") from None


@contextmanager
def locating_errors(kernels: Sequence[Kernel | Path]) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        for kernel in kernels:
            if isinstance(kernel, Kernel):
                error.args = (kernel._locate(str(error)),)
        raise


def _caller() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "contextlib"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
