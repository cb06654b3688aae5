"""ONNX models of any number of nodes, which are deep or wide in the ways that real ones are. Each maps x[n, 8] to y."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper

WIDTH = 8


class Writer:
    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="large")
        self.random = np.random.default_rng(0)

    def __call__(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"v{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op, inputs, [name], name, None, None, None, **attributes))
        return name

    def constant(self, values: object, dtype: type = np.int64) -> str:
        name = f"w{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(np.array(values, dtype), name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.uniform(-0.25, 0.25, shape), np.float32)


def layers(w: Writer, nodes: int) -> str:
    y = "x"
    for _ in range(nodes // 4):
        y = w("Add", w("Tanh", w("Add", w("MatMul", y, w.weight(WIDTH, WIDTH)), w.weight(WIDTH))), "x")
    return y


def elementwise(w: Writer, nodes: int) -> str:
    y, half = "x", w.constant(0.5, np.float32)
    for _ in range(nodes // 4):
        y = w("Add", w("Mul", w("Sub", w("Sigmoid", y), y), half), "x")
    return y


def views(w: Writer, nodes: int) -> str:
    y, blocks, rows = "x", w.constant([-1, 2, 4]), w.constant([-1, WIDTH])
    backwards = [w.constant([value]) for value in (-1, -WIDTH - 1, 1, -1)]
    for _ in range(nodes // 4):
        y = w("Slice", w("Reshape", w("Transpose", w("Reshape", y, blocks), perm=[0, 2, 1]), rows), *backwards)
    return y


def shuffles(w: Writer, nodes: int) -> str:
    y, rows = "x", w.constant([-1, WIDTH])
    for _ in range(nodes // 2):
        y = w("Reshape", w("Transpose", y), rows)
    return y


def shape_arithmetic(w: Writer, nodes: int) -> str:
    y, first, two, rest = "x", w.constant([0]), w.constant([2]), w.constant([-1])
    rows = w("Gather", w("Shape", y), first)
    for _ in range(nodes // 7):
        rows = w("Div", w("Add", rows, w("Gather", w("Shape", y), first)), two)
        y = w("Neg", w("Reshape", y, w("Concat", rows, rest, axis=0)))
    return y


def derived_weights(w: Writer, nodes: int) -> str:
    matrix, half = w.weight(WIDTH, WIDTH), w.constant(0.5, np.float32)
    for _ in range(nodes // 2):
        matrix = w("Mul", w("Add", matrix, matrix), half)
    return w("MatMul", "x", matrix)


def branches(w: Writer, nodes: int) -> list[str]:
    return [w("Relu", w("MatMul", "x", w.weight(WIDTH, WIDTH))) for _ in range(nodes // 2)]


def wide_concat(w: Writer, nodes: int) -> str:
    return w("Concat", *branches(w, nodes), axis=1)


def wide_sum(w: Writer, nodes: int) -> str:
    return w("Sum", *branches(w, nodes))


Kind = Callable[[Writer, int], str]
KINDS: list[Kind] = [layers, elementwise, views, shuffles, shape_arithmetic, derived_weights, wide_concat, wide_sum]


def build(kind: Kind, nodes: int) -> onnx.ModelProto:
    w = Writer()
    w.graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", WIDTH]))
    w.graph.output.append(helper.make_tensor_value_info(kind(w, nodes), onnx.TensorProto.FLOAT, None))
    return helper.make_model(w.graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
