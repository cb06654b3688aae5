"""A compiled graph as PyTorch calls it: arguments in, results out, with the strides and aliases that it expects."""

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import sympy
import torch
from torch import Tensor, fx
from torch._guards import TracingContext
from torch.fx.experimental.symbolic_shapes import free_symbols

from rlxc import _native
from rlxc._errors import ModelError
from rlxc._torch.builder import Builder, Symbolic, Unsupported, expression_of, inverse, memory_order
from rlxc._torch.translate import translate
from rlxc._torch.weights import Specialisations

MOST_CACHED_NUMBERS = 4096

Stage = Literal["inference", "forward", "backward"]  # The last two are the halves of a graph that records gradients.


@dataclass
class Frame:
    """One call: its arguments, the values of its symbols, and what rlxc returned."""

    args: Sequence[Any]
    symbols: tuple[tuple[sympy.Symbol, float], ...]
    results: Sequence[Tensor] = ()

    def number(self, expression: sympy.Basic) -> Any:
        return _evaluate(expression, self.symbols)


Reader = Callable[[Frame], Any]


class CompiledGraph:
    def __init__(self, module: fx.GraphModule, context: TracingContext, options: _native.Options, stage: Stage) -> None:
        self._boxed_call = True  # PyTorch passes the arguments as one list. Its wrappers copy no class attribute.
        fake_mode, metadata = context.fake_mode, context.fw_metadata
        # PyTorch writes to these arguments after a call.
        self._mutated = set(() if stage == "backward" else metadata.mutated_inp_runtime_indices)
        self._builder = Builder(fake_mode.shape_env)
        self._arguments = module.graph.find_nodes(op="placeholder")
        self._positions: dict[str, int] = {}  # Of the tensors among the arguments.
        self._orders: dict[str, list[int]] = {}
        self._symbols: dict[sympy.Symbol, tuple[int, int | None]] = {}  # The argument and the axis that give each.
        self._results: dict[fx.Node, tuple[list[int], torch.device]] = {}
        for position, node in enumerate(self._arguments):
            self._declare(position, node)
        with fake_mode:
            translate(module, self._builder)
        # What only autograd sees is soon freed, so it need not be copied out of the arena.
        outputs = module.graph.output_node().args[0]
        for_caller = {"inference": len(outputs), "forward": metadata.num_forward, "backward": 0}[stage]
        reader = self._plan_outputs(outputs)
        self._readers = [*map(reader, outputs[:for_caller])]
        self._first_lent = len(self._results)
        self._readers += map(reader, outputs[for_caller:])

        weights = set(() if stage == "backward" else metadata.static_input_indices) - self._mutated
        if stage == "forward":  # An optimiser is about to change these.
            weights = {position for position in weights if not metadata.input_info[position].requires_grad}
        fixed = [node for position, node in enumerate(self._arguments) if position in weights and _is_static(node)]
        self._compiled = Specialisations(self._builder, options, {node.name: self._orders[node.name] for node in fixed})

    def __call__(self, args: list[Any]) -> list[Any]:
        sources = self._symbols.items()
        frame = Frame(args, tuple((s, args[i] if axis is None else args[i].shape[axis]) for s, (i, axis) in sources))
        if self._results:
            frame.results = self._run(frame)
        results = [read(frame) for read in self._readers]
        args.clear()  # Which lets PyTorch free the saved activations.
        return results

    def _run(self, frame: Frame) -> list[Tensor]:
        tensors = {name: frame.args[position] for name, position in self._positions.items()}
        compiled = self._compiled.find(tensors)
        feeds = {name: tensors[name].permute(self._orders[name]) for name in tensors.keys() - compiled.names}
        for name, extent in self._builder.extents.items():
            feeds[name] = np.empty((frame.number(extent), 0), np.uint8)
        for name, scalar in self._builder.scalars.items():
            feeds[name] = frame.number(scalar)
        if seeds := self._builder.seeds:
            feeds |= zip(seeds, torch.randint(2**32, [len(seeds)]).tolist(), strict=True)
        outputs = compiled.runner.run(feeds, range(len(self._results)), self._first_lent)
        layouts = self._results.values()
        return [_restore(output, *layout) for output, layout in zip(outputs, layouts, strict=True)]

    def _declare(self, position: int, node: fx.Node) -> None:
        example = node.meta.get("val")
        sizes = enumerate(example.shape) if isinstance(example, Tensor) else [(None, example)]
        for axis, size in sizes:
            if isinstance(size, Symbolic) and expression_of(size).is_Symbol:
                self._symbols.setdefault(expression_of(size), (position, axis))
        if isinstance(example, Tensor):
            self._positions[node.name], self._orders[node.name] = position, memory_order(example)
            try:
                self._builder.input(node.name, example, self._orders[node.name])
            except Unsupported as error:
                raise ModelError(
                    f"rlxc has no inputs {error}", "leave that code to PyTorch with torch.compiler.disable"
                ) from None

    def _plan_outputs(self, outputs: Sequence[Any]) -> Callable[[Any], Reader]:
        nodes = [output for output in outputs if isinstance(output, fx.Node) and output.op != "get_attr"]
        owner_of = {node: _owner(node) for node in nodes if isinstance(node.meta["val"], Tensor)}
        sharers = collections.Counter(owner_of.values())

        def reader(output: Any) -> Reader:
            if not isinstance(output, fx.Node):
                return lambda frame: output
            if output not in owner_of:
                return self._read_number(output)
            owner = owner_of[output]
            # A view that nothing else could see into is computed alone, which may be much less than its owner.
            if output is owner or (owner.op != "placeholder" and sharers[owner] == 1):
                return self._read_tensor(output)
            return functools.partial(_read_view, self._read_tensor(owner), *_view_layout(output, owner))

        return reader

    def _read_number(self, node: fx.Node) -> Reader:
        if node.op == "get_attr":
            return lambda frame: getattr(node.graph.owning_module, node.target)
        if node.op == "placeholder":
            return self._read_tensor(node)
        expression = expression_of(node.meta["val"])
        return lambda frame: frame.number(expression)

    def _read_tensor(self, node: fx.Node) -> Reader:
        if node.op == "placeholder":
            position = self._arguments.index(node)
            if position in self._mutated:
                return lambda frame: frame.args[position].clone()  # The backward graph needs it as it is now.
            return lambda frame: frame.args[position]
        if node not in self._results:
            example = node.meta["val"]
            order = memory_order(example)
            self._builder.graph.output(node.name, self._builder.onnx("Transpose", example, perm=order))
            self._results[node] = (inverse(order) if order != sorted(order) else []), example.device
        result = list(self._results).index(node)
        return lambda frame: frame.results[result]


@functools.lru_cache(MOST_CACHED_NUMBERS)
def _evaluate(expression: sympy.Basic, symbols: tuple[tuple[sympy.Symbol, float], ...]) -> float:
    value = expression.xreplace({symbol: sympy.sympify(number) for symbol, number in symbols})
    return int(value) if value.is_Integer else float(value) if value.is_number else bool(value)


def _is_static(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), Tensor) and not free_symbols(node.meta["val"].shape)


def _owner(node: fx.Node) -> fx.Node:
    """The node whose memory this one's tensor lies in."""
    maker = node.args[0] if node.target is operator.getitem else node
    return _owner(maker.args[0]) if getattr(maker.target, "is_view", False) else node


def _view_layout(view: fx.Node, owner: fx.Node) -> tuple[list[sympy.Basic], list[sympy.Basic], sympy.Basic]:
    example = view.meta["val"]
    offset = example.storage_offset() - owner.meta["val"].storage_offset()
    return [*map(expression_of, example.shape)], [*map(expression_of, example.stride())], expression_of(offset)


def _read_view(
    read_owner: Reader, shape: list[sympy.Basic], strides: list[sympy.Basic], offset: sympy.Basic, frame: Frame
) -> Tensor:
    owner = read_owner(frame)
    start = owner.storage_offset() + frame.number(offset)
    return owner.as_strided([*map(frame.number, shape)], [*map(frame.number, strides)], start)


def _restore(output: Any, axes: list[int], device: torch.device) -> Tensor:
    if not isinstance(output, np.ndarray):
        tensor = torch.from_dlpack(output)
    elif output.dtype.name == "bfloat16":
        tensor = torch.from_numpy(output.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(output)
    # Autograd would refuse changes in place to what it took for a view.
    return (tensor.permute(axes).detach() if axes else tensor).to(device)
