"""Deep and wide graphs."""

import subprocess

import large_graphs
import onnxruntime
import pytest
from harness import ROOT, assert_close, normal


@pytest.mark.parametrize("kind", large_graphs.KINDS)
def test_a_large_graph_needs_no_large_stack(rlxc, kind):
    """With 192 KiB, a pass that took even 48 bytes of stack for each node would crash."""
    path, feeds = rlxc.save(large_graphs.build(kind, 4200)), {"x": normal(3, large_graphs.WIDTH)}
    limited = ["prlimit", f"--stack={192 << 10}", ROOT / "build/bin/rlxc"]
    for command in (
        ["run", path, *rlxc.feed(feeds), "-o", "outputs.npz", "--target=cpu", "--no-cache"],
        [path, "--target=cuda", "--no-fallback", "--emit=graph"],
    ):
        subprocess.run(limited + command, cwd=rlxc.folder, check=True, stdout=subprocess.DEVNULL, timeout=300)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert_close(rlxc.outputs()[0], onnxruntime.InferenceSession(path, options).run(None, feeds)[0], 1e-4)
