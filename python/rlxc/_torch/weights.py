"""Frozen parameters and buffers are compiled in as weights, so that they are packed once. Others are plain inputs."""

import threading
import weakref

from torch import Tensor

from rlxc import _native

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


class Specialisations:
    """One for each set of frozen tensors, since PyTorch runs one graph for all the modules of a class."""

    def __init__(self, graph: _native.Graph, options: _native.Options, orders: dict[str, list[int]]) -> None:
        """`orders` has the inputs to freeze, and the order in which the graph takes the axes of each."""
        self._graph = graph
        self._options = options
        self._orders = orders
        self._by_identity: dict[tuple[int, ...], Specialisation] = {}
        self._lock = threading.Lock()

    def take_frozen(self, tensors: Tensors) -> _native.Runner:
        """Removes the frozen ones from `tensors`, and gives the model that has them."""
        frozen = [tensors.pop(name) for name in self._orders]
        identity = tuple(map(id, frozen))
        with self._lock:
            found = self._by_identity.get(identity)
            if not found or found.stamps != [*map(stamp, frozen)]:
                found = self._by_identity[identity] = Specialisation(self._compile(frozen), frozen)
                found.lifelines = [weakref.ref(x, lambda _: self._by_identity.pop(identity, None)) for x in frozen]
            return found.runner

    def _compile(self, frozen: list[Tensor]) -> _native.Runner:
        named = zip(self._orders.items(), frozen, strict=True)
        weights = {name: tensor.detach().permute(order).cpu() for (name, order), tensor in named}
        return _native.Source.bind(self._graph, weights).compile(self._options)
