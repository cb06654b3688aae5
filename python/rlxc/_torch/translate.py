"""Turns an FX graph of ATen operators into rlxc's. It is not traced again: decompositions run on its fake tensors."""

import operator
import os
import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.exc import exceptions_allowed_to_be_fallback
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import TorchDispatchMode

from rlxc._errors import ModelError
from rlxc._native import Value
from rlxc._torch.builder import Builder, Symbolic, Unsupported
from rlxc._torch.decompositions import DECOMPOSITIONS
from rlxc._torch.gradients import FORWARD_CALLS, ForwardCall
from rlxc._torch.index_checks import INDEX_CHECKS
from rlxc._torch.lowerings import LOWERINGS, TUPLE_LOWERINGS
from rlxc._torch.sampling import SAMPLERS

DATA_DEPENDENT = "a size or a number that it gives depends on a tensor's values"
# If Dynamo saw one of its own, it would quietly run the whole graph itself.
REFUSALS: tuple[type[Exception], ...] = (
    Unsupported,
    ModelError,
    NotImplementedError,
    *exceptions_allowed_to_be_fallback,
)
BREAK_THE_GRAPH = (
    "break the graph there, so that PyTorch runs that code: move it into a function with the decorator "
    "@torch.compiler.disable, and compile without fullgraph=True"
)
MOST_NESTED_DECOMPOSITIONS = 32  # Some of PyTorch's go round in circles.


def results_of(out: Any) -> Sequence[Any]:
    return out if isinstance(out, list | tuple) else [out]


def tensor_positions(out: Any) -> list[int]:
    return [position for position, result in enumerate(results_of(out)) if isinstance(result, Tensor)]


class Translator(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self._builder = builder
        self._depth = 0

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Sees the operators that a decomposition calls."""
        out = op(*args, **(kwargs or {}))
        if free_unbacked_symbols([result for result in results_of(out) if isinstance(result, Tensor | Symbolic)]):
            raise Unsupported(DATA_DEPENDENT)
        self.translate(op, args, kwargs or {}, out, tensor_positions(out))
        return out

    def translate(self, op: Any, args: Any, kwargs: dict[str, Any], out: Any, wanted: Collection[int]) -> None:
        """Defines the results of `op` that are at these positions in `out`."""
        if not wanted:
            return
        if not isinstance(op, OpOverload) or op._schema.is_mutable:
            raise Unsupported
        if kwargs.get("generator") is not None:
            raise Unsupported("with a generator of its own")
        results, lowering = results_of(out), LOWERINGS.find(op)
        if rule := FORWARD_CALLS.find(op):
            with self:
                call = rule(op, *args, **kwargs)
            gradients = self._pull_back(call)
            for position in wanted:
                self._builder.define(results[position], gradients[position])
            return None
        if lower_all := TUPLE_LOWERINGS.find(op):
            for result, value in zip(results, lower_all(self._builder, *args, **kwargs), strict=True):
                self._builder.define(result, value)
            return None
        if lowering and max(wanted) == 0:
            value = lowering(self._builder, results[0], *args, **kwargs)
            if value is not NotImplemented:
                return self._builder.define(results[0], value)
        found = results_of(self._decompose(op, args, kwargs))
        for position in wanted:
            if found[position] is None:
                raise Unsupported(f"for its result {position}")
            self._builder.define(results[position], self._builder.value(found[position]))

    def _pull_back(self, call: ForwardCall) -> list[Value]:
        builder, out = self._builder, call.gradient.new_empty(call.gradient.shape)
        twins = [x.new_empty(x.shape) for x in call.variables]
        for twin, x in zip(twins, call.variables, strict=True):
            builder.define(twin, builder.value(x).variable())
        self.translate(call.op, [*twins, *call.rest], call.options, out, [0])
        saved = builder.value(out if call.result is None else call.result)
        return builder.value(out).pull_back(builder.value(call.gradient), [*map(builder.value, twins)], saved)

    def _decompose(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._depth == MOST_NESTED_DECOMPOSITIONS:
            raise Unsupported
        refusal = Unsupported("for its later results" if LOWERINGS.find(op) else "")
        own = DECOMPOSITIONS.find(op) or SAMPLERS.find(op)
        self._depth += 1
        try:
            for decomposition in filter(None, (own, op.decompose, decomposition_table.get(op))):
                try:
                    with self:
                        found = decomposition(*args, **kwargs)
                except Unsupported as error:
                    if decomposition != op.decompose:  # ATen's own may work in place, where the table's does not.
                        raise
                    found, refusal = NotImplemented, error
                if found is not NotImplemented:
                    return found
        finally:
            self._depth -= 1
        raise refusal


def translate(module: fx.GraphModule, builder: Builder) -> None:
    """Defines the fake tensor of every node, given those of the inputs, or lists all the operators that it cannot."""
    translator = Translator(builder)
    refused: dict[str, None] = {}
    values: dict[fx.Node, Any] = {}
    for node in module.graph.nodes:
        out = values[node] = node.meta.get("val")
        builder.graph.name_source(node.name)
        if node.meta.get("unbacked_bindings"):
            refused[_describe(node, DATA_DEPENDENT)] = None
            break
        try:
            if node.op == "get_attr" and isinstance(constant := operator.attrgetter(node.target)(module), Tensor):
                values[node] = constant
            elif node.target is operator.getitem and isinstance(out, Tensor):
                builder.define(out, builder.value(values[node.args[0]][node.args[1]]))
            elif node.op == "call_function":
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                if isinstance(node.target, OpOverload) and (check := INDEX_CHECKS.find(node.target)):
                    check(builder, *args, **kwargs)
                with enable_python_dispatcher():
                    translator.translate(node.target, args, kwargs, out, _wanted_results(node))
        except REFUSALS as error:
            refused[_describe(node, str(error).partition("\n")[0])] = None
            if not _stand_in_for(out, builder):
                break
    if refused:
        raise ModelError(
            "rlxc does not support these operators:" + "".join(f"\n    {name}" for name in refused),
            BREAK_THE_GRAPH,
        )


def _describe(node: fx.Node, reason: str) -> str:
    """With the innermost line outside PyTorch that leads to it."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    lines = [f"{path}:{line}" for path, line in frames if not path.startswith(os.path.join(torch.__path__[0], ""))]
    return f"{node.target}{f' ({reason})' if reason else ''}{f' at {lines[-1]}' if lines else ''}"


def _wanted_results(node: fx.Node) -> list[int]:
    positions = tensor_positions(node.meta.get("val"))
    if isinstance(node.meta.get("val"), Tensor):
        return positions
    return [user.args[1] for user in node.users if user.target is operator.getitem and user.args[1] in positions]


def _stand_in_for(out: Any, builder: Builder) -> bool:
    """Defines a refused operator's results as zeros, so that later ones can be checked. Returns whether it could."""
    try:
        for position in tensor_positions(out):
            result = results_of(out)[position]
            builder.define(result, builder.filled(result.shape, 0, result.dtype))
    except Unsupported:
        return False
    return True
