"""Frozen parameters and buffers are compiled in as weights, so that they are packed once. Others are plain inputs."""

import threading
import weakref
from typing import Any

from torch import Tensor

from rlxc import _native
from rlxc._arguments import make_options

Tensors = dict[str, Tensor]


def stamp(tensor: Tensor) -> tuple[int, int]:
    """It changes when PyTorch counts a write to the tensor, or gives it other memory."""
    return 0 if tensor.is_inference() else tensor._version, tensor.data_ptr()


class Specialisation:
    """The graph, compiled for the present values of its frozen tensors."""

    def __init__(self, runner: _native.Runner, frozen: list[Tensor]) -> None:
        self.runner = runner
        self.stamps = [*map(stamp, frozen)]
        self.lifelines: list[weakref.ref[Tensor]] = []
        self._memory = [tensor.untyped_storage() for tensor in frozen]  # So that no other tensor takes an address.

    def is_stale(self) -> bool:
        tensors = (lifeline() for lifeline in self.lifelines)
        return self.stamps != [None if tensor is None else stamp(tensor) for tensor in tensors]


class GraphGroup:
    """The graphs that have the same options. They share a device, and one copy of each frozen tensor."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = make_options(**options)
        self.models = _native.ModelGroup(self.options)
        self.members: weakref.WeakSet[Specialisations] = weakref.WeakSet()
        self.lock = threading.Lock()


GROUPS: weakref.WeakValueDictionary[str, GraphGroup] = weakref.WeakValueDictionary()


def group_for(options: dict[str, Any]) -> GraphGroup:
    return GROUPS.setdefault(repr(sorted(options.items())), GraphGroup(options))


class Specialisations:
    """One for each set of frozen tensors, since PyTorch runs one graph for all the modules of a class."""

    def __init__(self, graph: _native.Graph, group: GraphGroup, orders: dict[str, list[int]]) -> None:
        """`orders` has the inputs to freeze, and the order in which the graph takes the axes of each."""
        self._graph = graph
        self._group = group
        self._orders = orders
        self._by_identity: dict[tuple[int, ...], Specialisation] = {}
        with group.lock:
            group.members.add(self)

    def take_frozen(self, tensors: Tensors) -> _native.Runner:
        """Removes the frozen ones from `tensors`, and gives the model that has them."""
        frozen = [tensors.pop(name) for name in self._orders]
        identity = tuple(map(id, frozen))
        with self._group.lock:
            found = self._by_identity.get(identity)
            if not found or found.stamps != [*map(stamp, frozen)]:
                found = Specialisation(self._compile(frozen), frozen)
                found.lifelines = [weakref.ref(x, lambda _: self._by_identity.pop(identity, None)) for x in frozen]
                for member in self._group.members:  # One that is not called again would keep the old values for good.
                    member._drop_stale()
                self._by_identity[identity] = found
            return found.runner

    def _compile(self, frozen: list[Tensor]) -> _native.Runner:
        weights, identities = {}, {}
        for (name, order), tensor in zip(self._orders.items(), frozen, strict=True):
            stored = tensor.detach().permute(order)
            weights[name], identities[name] = stored.cpu(), repr((id(tensor), stamp(tensor), stored.stride()))
        return self._group.models.compile(_native.Source.bind(self._graph, weights), identities)

    def _drop_stale(self) -> None:
        for identity, specialisation in self._by_identity.copy().items():
            if specialisation.is_stale():
                self._by_identity.pop(identity, None)
