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
from torch._functorch._aot_autograd.schemas import OutputType
from torch._guards import TracingContext
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.nn import functional

from rlxc._errors import ModelError
from rlxc._torch.builder import Builder, Symbolic, Unsupported, expression_of, inverse, memory_order
from rlxc._torch.translate import BREAK_THE_GRAPH, translate
from rlxc._torch.weights import GraphGroup, Specialisations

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
    def __init__(
        self, module: fx.GraphModule, context: TracingContext, group: GraphGroup, freezes: bool, stage: Stage
    ) -> None:
        self._boxed_call = True  # PyTorch passes the arguments as one list. Its wrappers copy no class attribute.
        fake_mode, metadata = context.fake_mode, context.fw_metadata
        # PyTorch writes to these arguments after a call.
        updated = [] if stage == "backward" else metadata.mutated_inp_runtime_indices
        self._mutated = set(updated)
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
        outputs = module.graph.output_node().args[0]
        for_caller = {"inference": len(outputs), "forward": metadata.num_forward, "backward": 0}[stage]
        reader = self._plan_outputs(outputs)
        aliases = {} if stage == "backward" else _aliases_of_updates(outputs, metadata)
        self._readers = [
            self._read_view(output, *aliases[i]) if i in aliases else reader(output)
            for i, output in enumerate(outputs[:for_caller])
        ]
        self._readers += map(reader, outputs[for_caller:])

        # Changed inputs that overlap arrive as one vector of all their memory, whose length PyTorch does not check.
        self._vectors = [
            (node.name, updated.index(i), i, len(node.meta["val"]))
            for i, node in enumerate(self._arguments)
            if i in updated and _is_static(node) and node.meta["val"].dim() == 1
        ]
        self._orders |= {name: list(range(tensor.dim())) for name, tensor in self._builder.constants.items()}
        self._permuted = {name: order for name, order in self._orders.items() if order != sorted(order)}
        frozen = [*self._find_weights(metadata, stage), *self._builder.constants] if freezes else []
        self._compiled = Specialisations(self._builder.graph, group, {name: self._orders[name] for name in frozen})

    def __call__(self, args: list[Any]) -> list[Any]:
        sources = self._symbols.items()
        frame = Frame(args, tuple((s, args[i] if axis is None else args[i].shape[axis]) for s, (i, axis) in sources))
        if self._results:
            frame.results = self._run(frame)
        results = [read(frame) for read in self._readers]
        for _, output, position, length in self._vectors:
            if len(whole := args[position]) != length:
                results[output] = torch.cat([results[output][: len(whole)], whole[length:]])
        args.clear()  # Which lets PyTorch free the saved activations.
        return results

    def _run(self, frame: Frame) -> list[Tensor]:
        feeds = {name: frame.args[position] for name, position in self._positions.items()} | self._builder.constants
        runner = self._compiled.take_frozen(feeds)
        for name in feeds.keys() & self._permuted:
            feeds[name] = feeds[name].permute(self._permuted[name])
        for name, _, _, length in self._vectors:
            if len(feeds[name]) != length:
                feeds[name] = functional.pad(feeds[name], (0, length - len(feeds[name])))
        for name, extent in self._builder.extents.items():
            feeds[name] = np.empty((frame.number(extent), 0), np.uint8)
        for name, scalar in self._builder.scalars.items():
            feeds[name] = frame.number(scalar)
        if seeds := self._builder.seeds:
            feeds |= zip(seeds, torch.randint(2**32, [len(seeds)]).tolist(), strict=True)
        outputs = runner.run(feeds, range(len(self._results)))
        layouts = self._results.values()
        return [_restore(output, *layout) for output, layout in zip(outputs, layouts, strict=True)]

    def _find_weights(self, metadata: Any, stage: Stage) -> list[str]:
        positions = set(() if stage == "backward" else metadata.static_input_indices) - self._mutated
        if stage == "forward":  # An optimiser is about to change these.
            positions = {position for position in positions if not metadata.input_info[position].requires_grad}
        return [node.name for i, node in enumerate(self._arguments) if i in positions and _is_static(node)]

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
                raise ModelError(f"rlxc has no inputs {error}", BREAK_THE_GRAPH) from None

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
            return self._read_view(output, owner, self._read_tensor(owner))

        return reader

    def _read_view(self, view: fx.Node, base: fx.Node, read_base: Reader) -> Reader:
        """Takes the steps from `base` to `view` again, since the real base may have other strides than the fake one."""
        if view is base:
            return read_base
        source, *rest = view.args
        read_source = self._read_view(source, base, read_base)
        numbers = {node: self._read_number(node) for node in view.all_input_nodes if node is not source}
        if view.target is torch.ops.aten.as_strided.default:
            shift = expression_of(view.meta["val"].storage_offset() - source.meta["val"].storage_offset())

        def read(frame: Frame) -> Any:
            tensor = read_source(frame)
            args, options = fx.node.map_arg((rest, view.kwargs), lambda node: numbers[node](frame))
            if view.target is torch.ops.aten.as_strided.default:
                return tensor.as_strided(*args[:2], tensor.storage_offset() + frame.number(shift))
            return view.target(tensor, *args, **options)

        return read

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
            return functools.partial(_read_argument, position)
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


def _is_view_of(node: fx.Node, base: fx.Node) -> bool:
    return node is base or (node is not _owner(node) and _is_view_of(node.args[0], base))


def _aliases_of_updates(outputs: Sequence[Any], metadata: Any) -> dict[int, tuple[fx.Node, Reader]]:
    """For each output that is a view of a changed input: the node with the input's new values, and the input itself.

    PyTorch reads only the layout of such an output, and applies it to the input's memory.
    """
    updates = dict(zip(metadata.mutated_inp_runtime_indices, outputs, strict=False))
    return {
        i: (updates[info.base_idx], functools.partial(_read_argument, info.base_idx))
        for i, info in enumerate(metadata.output_info, len(updates))
        if info.output_type == OutputType.alias_of_input
        and info.base_idx in updates
        and _is_view_of(outputs[i], updates[info.base_idx])
    }


def _read_argument(position: int, frame: Frame) -> Any:
    return frame.args[position]


def _restore(output: Any, axes: list[int], device: torch.device) -> Tensor:
    if not isinstance(output, np.ndarray):
        tensor = torch.from_dlpack(output)
    elif output.dtype.name == "bfloat16":
        tensor = torch.from_numpy(output.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(output)
    # Autograd would refuse changes in place to what it took for a view.
    return (tensor.permute(axes).detach() if axes else tensor).to(device)
