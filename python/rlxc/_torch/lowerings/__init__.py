"""The ATen operators that map straight to the graph, mostly by way of the ONNX importer's operators.

A lowering takes the builder, the fake tensor of the operator's first result, and the operator's arguments. What it
returns is cast and reshaped to match that result. With NotImplemented, the operator is decomposed instead.
"""

from rlxc._torch.lowerings import creation, elementwise, matrices, movement, reductions, windows  # noqa: F401
from rlxc._torch.lowerings.common import LOWERINGS, TUPLE_LOWERINGS

__all__ = ["LOWERINGS", "TUPLE_LOWERINGS"]
