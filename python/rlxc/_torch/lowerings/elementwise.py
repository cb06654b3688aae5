"""Arithmetic, comparisons, logic and activations."""

import torch
from torch import Tensor

from rlxc._native import Value
from rlxc._torch.builder import Builder, Operand, dtype_name
from rlxc._torch.lowerings.common import lowers, lowers_each, operands, working_dtype

ARITHMETIC = {
    "Abs": "abs",
    "Acos": "acos",
    "Acosh": "acosh",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan": "atan",
    "Atanh": "atanh",
    "Cos": "cos",
    "Cosh": "cosh",
    "Erf": "erf",
    "Exp": "exp",
    "Expm1": "expm1",
    "HardSwish": "hardswish",
    "Log": "log",
    "Log1p": "log1p",
    "Max": "maximum",
    "Min": "minimum",
    "Mish": "mish",
    "Mod": "remainder",
    "Mul": "mul",
    "Neg": "neg",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}
ROUNDINGS = {"Ceil": "ceil", "Floor": "floor", "Round": "round.default prims.round"}
COMPARISONS = {"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le"}
LOGIC = {
    "And": "bitwise_and logical_and",
    "Or": "bitwise_or logical_or",
    "Xor": "bitwise_xor logical_xor",
    "Not": "logical_not",
}
SHIFTS = {"LEFT": "__lshift__ bitwise_left_shift", "RIGHT": "__rshift__ bitwise_right_shift"}


def arithmetic(op: str, b: Builder, out: Tensor, *given: Operand) -> Value:
    return b.onnx(op, *operands(b, out.dtype, *given))


def rounding(op: str, b: Builder, out: Tensor, x: Tensor) -> Value:
    return b.onnx(op, x) if x.is_floating_point() else b.value(x)


def comparison(op: str, b: Builder, out: Tensor, x: Tensor, y: Operand) -> Value:
    dtype = torch.result_type(x, y)
    return b.onnx(op, b.value(x, dtype), b.value(y, dtype))


def logic(op: str, b: Builder, out: Tensor, *given: Operand) -> Value:
    return b.onnx(op, *(b.value(x, out.dtype) for x in given))


def shift(direction: str, b: Builder, out: Tensor, x: Operand, count: Operand) -> Value:
    return b.onnx("BitShift", *operands(b, out.dtype, x, count), direction=direction)


@lowers("sign")
def sign(b: Builder, out: Tensor, x: Tensor) -> Value:
    value, zero = operands(b, out.dtype, x, 0)
    above, below = (b.onnx(op, value, zero).cast("i8") for op in ("Greater", "Less"))
    return b.onnx("Sub", above, below)  # That of NaN is 0.


@lowers("pow")
def power(b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    if isinstance(y, float) and abs(y) == 0.5:  # PyTorch takes a root, which differs at -0 and at minus infinity.
        root = arithmetic("Sqrt", b, out, x)
        return root if y > 0 else b.onnx("Reciprocal", root)
    return arithmetic("Pow", b, out, x, y)


@lowers("ne")
def not_equal(b: Builder, out: Tensor, x: Tensor, y: Operand) -> Value:
    return b.onnx("Not", comparison("Equal", b, out, x, y))


@lowers("bitwise_not")
def bitwise_not(b: Builder, out: Tensor, x: Tensor) -> Value:
    return logic("Xor", b, out, x, -1)


@lowers("isnan")
def is_nan(b: Builder, out: Tensor, x: Tensor) -> Value:
    return b.onnx("IsNaN", x)


@lowers("add")
def add(b: Builder, out: Tensor, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return b.onnx("Add", *operands(b, out.dtype, x), arithmetic("Mul", b, out, y, alpha))


@lowers("sub")
def subtract(b: Builder, out: Tensor, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return b.onnx("Sub", *operands(b, out.dtype, x), arithmetic("Mul", b, out, y, alpha))


@lowers("div")
def divide(b: Builder, out: Tensor, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    dividend, divisor = operands(b, out.dtype, x, y)
    quotient = b.onnx("Div", dividend, divisor)
    if rounding_mode is None or (rounding_mode == "trunc" and not out.is_floating_point()):
        return quotient
    zero, one = operands(b, out.dtype, 0, 1)
    if rounding_mode == "trunc":
        if isinstance(y, Tensor) and y.dim() > 0:  # PyTorch then rounds a 16-bit quotient first.
            quotient = quotient.cast(dtype_name(out.dtype)).cast(dtype_name(working_dtype(out.dtype)))
        return b.onnx("Where", b.onnx("Less", quotient, zero), b.onnx("Ceil", quotient), b.onnx("Floor", quotient))
    rest = b.onnx("Mod", dividend, divisor, fmod=True)
    signs_differ = b.onnx("Xor", b.onnx("Less", rest, zero), b.onnx("Less", divisor, zero))
    is_above = b.onnx("And", signs_differ, b.onnx("Not", b.onnx("Equal", rest, zero)))
    if not out.is_floating_point():
        return b.onnx("Where", is_above, b.onnx("Sub", quotient, one), quotient)
    # As in Python, this is the floor of the true quotient, which the rounded one may have passed.
    whole = b.onnx("Div", b.onnx("Sub", dividend, rest), divisor)
    floor = b.onnx("Round", b.onnx("Where", is_above, b.onnx("Sub", whole, one), whole))
    signed = b.onnx("Where", b.onnx("Equal", floor, zero), b.onnx("Mul", quotient, zero), floor)
    return b.onnx("Where", b.onnx("Equal", divisor, zero), quotient, signed)


@lowers("fmod")
def fmod(b: Builder, out: Tensor, x: Operand, y: Operand) -> Value:
    return b.onnx("Mod", *operands(b, out.dtype, x, y), fmod=True)


@lowers("where.self", "prims.where")
def where(b: Builder, out: Tensor, condition: Tensor, x: Operand, y: Operand) -> Value:
    return b.onnx("Where", b.value(condition, torch.bool), b.value(x, out.dtype), b.value(y, out.dtype))


@lowers("clamp")
def clamp(b: Builder, out: Tensor, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Value:
    raised = b.value(x, out.dtype) if low is None else b.onnx("Max", b.value(x, out.dtype), b.value(low, out.dtype))
    return raised if high is None else b.onnx("Min", raised, b.value(high, out.dtype))


@lowers("gelu")
def gelu(b: Builder, out: Tensor, x: Tensor, approximate: str = "none") -> Value:
    return b.onnx("Gelu", x, approximate=approximate)


@lowers("silu")
def silu(b: Builder, out: Tensor, x: Tensor) -> Value:
    return b.onnx("Swish", *operands(b, out.dtype, x))


lowers_each(arithmetic, ARITHMETIC)
lowers_each(rounding, ROUNDINGS)
lowers_each(comparison, COMPARISONS)
lowers_each(logic, LOGIC)
lowers_each(shift, SHIFTS)
