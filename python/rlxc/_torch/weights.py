"""Parameters and buffers are compiled in as weights, so that they are packed once. This keeps them from going stale."""

import collections
import threading
import weakref
from collections.abc import Iterable

import torch
from torch import Tensor

from rlxc import _native
from rlxc._torch.builder import Builder, memory_order

Tensors = dict[str, Tensor]

# Compiling a tensor in pays if it then lasts for this many calls. One that often has not is made an ordinary input.
CALLS_TO_PAY_OFF = 10
MOST_WASTED_COMPILATIONS = 3


def stamp(tensor: Tensor) -> tuple[int, int]:
    """It changes when PyTorch writes to the tensor, or gives it other memory."""
    return 0 if tensor.is_inference() else tensor._version, tensor.data_ptr()


class Specialisation:
    """The graph, compiled for the present values of some tensors."""

    def __init__(self, builder: Builder, options: _native.Options, weights: Tensors, stored: Tensors) -> None:
        """`stored` has the same tensors as `weights`, with their axes as the graph takes them."""
        self.names = set(weights)
        self.calls = 0
        self.lifelines: list[weakref.ref[Tensor]] = []
        self._stamps = {name: stamp(tensor) for name, tensor in weights.items()}
        # This sees writes through `.data` or NumPy. It also holds the memory, whose address so cannot come back.
        self._watch = _native.Watch({name: tensor.permute(memory_order(tensor)) for name, tensor in stored.items()})
        on_host = {name: tensor.cpu() for name, tensor in (stored | builder.constants).items()}
        self.runner = _native.Source.bind(builder.graph, on_host).compile(options)

    def changed(self, tensors: Tensors) -> list[str]:
        return [name for name, was in self._stamps.items() if stamp(tensors[name]) != was] or self._watch.changed()


class Specialisations:
    """One for each set of tensors, since PyTorch runs one graph for all the modules of a class."""

    def __init__(self, builder: Builder, options: _native.Options, orders: dict[str, list[int]]) -> None:
        """`orders` has the inputs that may be weights, and the order in which the graph takes the axes of each."""
        self._builder = builder
        self._options = options
        self._orders = orders
        self._names = list(orders)
        self._wasted = collections.Counter[str]()
        self._by_identity: dict[tuple[int, ...], Specialisation] = {}
        self._lock = threading.RLock()

    def find(self, tensors: Tensors) -> Specialisation:
        with self._lock:
            identity = tuple([id(tensors[name]) for name in self._names])
            found = self._by_identity.get(identity)
            if found and (changed := found.changed(tensors)):
                self._drop(identity, changed)
                found = None
            found = found or self._add(tensors)
            found.calls += 1
            return found

    def _add(self, tensors: Tensors) -> Specialisation:
        lasting = [name for name in self._names if self._wasted[name] < MOST_WASTED_COMPILATIONS]
        if lasting != self._names:
            self._names, self._by_identity = lasting, {}
        weights = {name: tensors[name] for name in self._names}
        with torch.no_grad():
            stored = {name: tensor.detach().permute(self._orders[name]) for name, tensor in weights.items()}
            added = Specialisation(self._builder, self._options, weights, stored)
        identity = tuple(map(id, weights.values()))
        added.lifelines = [self._drop_with(tensor, identity, name) for name, tensor in weights.items()]
        self._by_identity[identity] = added
        return added

    def _drop_with(self, tensor: Tensor, identity: tuple[int, ...], name: str) -> weakref.ref[Tensor]:
        return weakref.ref(tensor, lambda _: self._drop(identity, [name]))

    def _drop(self, identity: tuple[int, ...], changed: Iterable[str]) -> None:
        dropped = self._by_identity.pop(identity, None)
        if dropped and dropped.calls < CALLS_TO_PAY_OFF:
            self._wasted.update(changed)
