"""What a Model that has a `backward` entry point keeps between runs: its weights, and the sums of their gradients."""

import threading
from collections.abc import Mapping
from typing import Any

from rlxc import _native
from rlxc._arguments import wrong
from rlxc._errors import InputError


class Training:
    def __init__(self, main: _native.Runner, backward: _native.Runner) -> None:
        self._native = _native.Training(main, backward)
        self._output_names = [name for name, _, _ in backward.outputs]
        self.weights = self._native.weights
        self._accumulates = False
        self._stale: set[str] = set()  # The entry points that have yet to see the last update.
        self._lock = threading.RLock()

    def refresh(self, entry: str) -> None:
        with self._lock:
            if entry in self._stale:
                self._native.reload(entry == "backward")
                self._stale.remove(entry)

    def run_backward(self, feeds: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            self.refresh("backward")
            results = self._native.run_backward(feeds, self._accumulates)
            self._accumulates = True
        return dict(zip(self._output_names, results, strict=True))

    def clear_gradients(self) -> None:
        with self._lock:
            self._accumulates = False

    def update(self, weights: Mapping[str, Any]) -> None:
        if not isinstance(weights, Mapping):
            raise wrong("the weights", weights, "pass a dict from each weight's name to its new values")
        checked = {name: self._checked(name, values) for name, values in weights.items()}
        with self._lock:
            self._stale = {"main", "backward"}
            for name, values in checked.items():
                self._native.write(name, values)

    def _checked(self, name: str, values: Any) -> Any:
        import numpy as np

        if name not in self.weights:
            raise InputError(f"the model has no weight {name!r} that has a gradient", "use a name from `weights`")
        old = self.weights[name]
        try:
            new = np.asarray(values, old.dtype)
        except (TypeError, ValueError, RuntimeError):
            raise wrong(f"the weight {name!r}", values, "pass a NumPy array of numbers") from None
        if new.shape != old.shape:
            raise InputError(f"the weight {name!r} is {list(old.shape)}, not {list(new.shape)}", "give it that shape")
        # What is read-only may be one of the weights, which this update could write first.
        return new if new.flags.writeable else new.copy()
