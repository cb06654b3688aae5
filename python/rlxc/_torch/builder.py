"""An rlxc graph under construction, which PyTorch's fake tensors and symbolic sizes can stand in."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from rlxc._arguments import LARGEST_EXTENT
from rlxc._native import Dim, Graph, Value

Size: TypeAlias = int | torch.SymInt
Symbolic: TypeAlias = torch.SymInt | torch.SymFloat | torch.SymBool
Operand: TypeAlias = Tensor | Symbolic | float

DTYPES = {
    torch.bool: "bool",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}

# What a Dim can say, by the name of the SymPy function.
DIM_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": Dim.min,
    "Max": Dim.max,
}


class Unsupported(Exception):
    """The operator at hand cannot be translated. The message, if there is one, says why."""


def expression_of(number: Symbolic | float) -> sympy.Basic:
    return number.node.expr if isinstance(number, Symbolic) else sympy.sympify(number)


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in DTYPES:
        raise Unsupported(f"for {dtype}")
    return DTYPES[dtype]


def memory_order(tensor: Tensor) -> list[int]:
    """The axes, outermost first. Those of a tensor that repeats its elements stay as they are numbered."""
    axes = list(range(tensor.dim()))
    sizes, strides = ([_example(n) for n in numbers] for numbers in (tensor.shape, tensor.stride()))
    steps = [stride for size, stride in zip(sizes, strides, strict=True) if size != 1]
    return axes if 0 in steps or steps == sorted(steps, reverse=True) else sorted(axes, key=lambda axis: -strides[axis])


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _example(size: Size) -> int:
    """Its value in the call being traced. Unlike `int`, this adds no guard."""
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else size


class Builder:
    def __init__(self, shape_env: ShapeEnv) -> None:
        self.graph = Graph()
        # Besides the caller's tensors, the graph has these inputs.
        self.constants: dict[str, Tensor] = {}
        self.extents: dict[str, sympy.Basic] = {}  # Empty tensors of shape [n, 0], which give a symbol its value.
        self.scalars: dict[str, sympy.Basic] = {}
        self.seeds: list[str] = []  # 32 random bits each, new in every call.
        self._shape_env = shape_env
        self._dims: dict[sympy.Basic, Dim] = {}
        self._symbols: dict[sympy.Basic, Dim] = {}
        self._values: dict[int, tuple[Tensor, Value]] = {}  # By id; holding the tensor keeps that unique.
        self._origins: dict[int, Tensor] = {}

    def input(self, name: str, tensor: Tensor, order: Sequence[int]) -> None:
        """Declares an input that arrives with its axes in `order`."""
        sizes = [expression_of(tensor.shape[axis]) for axis in order]
        shape = [Dim(int(size)) if size.is_number else self._symbol(size) for size in sizes]
        stored = self.graph.input(name, dtype_name(tensor.dtype), shape)
        self.define(tensor, self.onnx("Transpose", stored, perm=inverse(order)))

    def define(self, tensor: Tensor, value: Value) -> None:
        """Makes `value`, cast and reshaped to match, what `tensor` stands for."""
        self._values[id(tensor)] = tensor, value.cast(dtype_name(tensor.dtype)).reshape(self.dims(tensor.shape))

    def value(self, operand: Operand, dtype: torch.dtype | None = None) -> Value:
        value = self._tensor(operand) if isinstance(operand, Tensor) else self._number(operand, dtype)
        return value if dtype is None else value.cast(dtype_name(dtype))

    def filled(self, shape: Iterable[Size], operand: Operand, dtype: torch.dtype) -> Value:
        return self.value(operand, dtype).broadcast(self.dims(shape))

    def seed(self) -> Value:
        self.seeds.append(f"seed_{len(self.seeds)}")
        return self.graph.input(self.seeds[-1], "u32", [])

    def integers(self, numbers: Iterable[Size]) -> Value:
        parts = [self.graph.integer(dim).broadcast([Dim(1)]) for dim in self.dims(numbers)]
        return self.onnx("Concat", *parts or [self.filled([0], 0, torch.int64)], axis=0)

    def reshaped(self, tensor: Tensor, shape: Iterable[Size]) -> Value:
        return self.value(tensor).reshape(self.dims(shape))

    def onnx(self, op: str, *inputs: Value | Tensor | None, **attributes: Any) -> Value:
        first: Value = self.onnx_results(op, *inputs, **attributes)[0]
        return first

    def onnx_results(self, op: str, *inputs: Value | Tensor | None, **attributes: Any) -> list[Any]:
        return self.graph.onnx(op, [self.value(x) if isinstance(x, Tensor) else x for x in inputs], attributes)

    def dim(self, size: Size) -> Dim:
        return Dim(size) if isinstance(size, int) else self._convert(expression_of(size))

    def dims(self, shape: Iterable[Size]) -> list[Dim]:
        return [self.dim(size) for size in shape]

    def adopt_extents(self, tensor: Tensor, value: Value) -> None:
        """Takes rlxc's spelling of a result's sizes. SymPy's is equal, but rlxc might not prove it."""
        for size, dim in zip(reversed(tensor.shape), reversed(value.shape), strict=False):
            self._dims.setdefault(expression_of(size), dim)

    def note_reshape(self, result: Tensor, source: Tensor) -> None:
        self._origins[id(result)] = self.before_reshapes(source)

    def before_reshapes(self, tensor: Tensor) -> Tensor:
        return self._origins.get(id(tensor), tensor)

    def _tensor(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._values:
            real = tensor.constant if isinstance(tensor, FakeTensor) else tensor
            if real is None:
                raise Unsupported("for its later results")
            name = f"constant_{len(self.constants)}"
            self.constants[name] = real
            self.input(name, tensor, range(tensor.dim()))
        return self._values[id(tensor)][1]

    def _number(self, number: Symbolic | float, dtype: torch.dtype | None) -> Value:
        if isinstance(number, complex):
            raise Unsupported("for complex numbers")
        is_integer = isinstance(number, torch.SymInt) or (isinstance(number, int) and -(2**63) <= number < 2**63)
        if is_integer and self._is_made_of_extents(expression_of(number)):
            return self.graph.integer(self.dim(number))
        if not isinstance(number, Symbolic):
            return self.graph.real(float(number))
        name = f"scalar_{len(self.scalars)}"
        stored = torch.int64 if is_integer else torch.float64 if dtype == torch.float64 else torch.float32
        self.scalars[name] = expression_of(number)
        return self.graph.input(name, dtype_name(stored), [])

    def _is_made_of_extents(self, expression: sympy.Basic) -> bool:
        """Other symbols are the caller's ints, which may be far too large to be passed as extents."""
        return bool(expression.free_symbols <= self._symbols.keys())

    def _convert(self, expression: sympy.Basic) -> Dim:
        if expression.is_Integer:
            return Dim(int(expression))
        if expression not in self._dims:
            function = DIM_FUNCTIONS.get(type(expression).__name__)
            divides = function in (operator.floordiv, operator.mod)
            if function not in (operator.add, operator.mul) and not self._is_made_of_extents(expression):
                self._dims[expression] = self._from_host(expression)  # It may be small though its parts are not.
            elif function and not (divides and self._shape_env.bound_sympy(expression.args[1]).lower < 0):
                self._dims[expression] = functools.reduce(function, map(self._convert, expression.args))
            elif expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
                base = self._convert(expression.base)
                self._dims[expression] = functools.reduce(operator.mul, [base] * int(expression.exp))
            else:
                self._dims[expression] = self._from_host(expression)
        return self._dims[expression]

    def _from_host(self, expression: sympy.Basic) -> Dim:
        # A symbol is never negative. This guard has PyTorch compile again if the sign changes.
        if not self._shape_env.evaluate_expr(sympy.Ge(expression, 0)):
            return self._from_host(-expression) * Dim(-1)
        name, symbol = f"extent_{len(self.extents)}", self._symbol(expression)
        self.extents[name] = expression
        self.graph.input(name, "u8", [symbol, Dim(0)])
        return symbol

    def _symbol(self, expression: sympy.Basic) -> Dim:
        if expression not in self._symbols:
            bounds = self._shape_env.bound_sympy(expression)
            low, high = (int(min(max(bound, 0), LARGEST_EXTENT)) for bound in (bounds.lower, bounds.upper))
            self._dims[expression] = self._symbols[expression] = self.graph.symbol(str(expression), low, high)
        return self._symbols[expression]
