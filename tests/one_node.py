import numpy as np
import onnx
import onnxruntime
from onnx import helper
from rlxc import compile


class Node:
    """A model of one node. An input named in capitals is a constant, and an extent of 7 or 11 is a symbol."""

    def __init__(self, op, inputs, outputs=1, opset=21, attributes=None, **more):
        attributes = (attributes or {}) | more
        domain, _, op = op.rpartition(".")
        given = {name: np.asarray(x) for name, x in inputs.items() if x is not None}
        self.feeds = {name: x for name, x in given.items() if not name.isupper()}
        results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        node = helper.make_node(op, [name * (name in given) for name in inputs], results, domain=domain, **attributes)
        infos = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [f"n{n}" if n in (7, 11) else n for n in x.shape]
            )
            for name, x in self.feeds.items()
        ]
        weights = [onnx.numpy_helper.from_array(x, name) for name, x in given.items() if name.isupper()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results if name]
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph([node], "g", infos, outputs, weights)
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def run(self, target="cpu"):
        return list(compile(self.model, target, fallback=False).run(self.feeds).values())

    def check(self, *expected, target="cpu", tolerance=1e-5, steps=0):
        """Against ONNX Runtime, unless the results are given. Integers may be so many steps away."""
        expected = expected or onnxruntime.InferenceSession(self.model).run(None, self.feeds)
        for got, want in zip(self.run(target), expected, strict=True):
            limit = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind == "f" else steps
            np.testing.assert_allclose(got, want, rtol=0, atol=limit, strict=True)
