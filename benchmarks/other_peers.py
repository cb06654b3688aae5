"""OpenVINO and IREE, each on a copy of the model whose shapes are fixed, which is what they are quickest at."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from zoo import Feeds

Run = Callable[[], Any]  # Gives the first output.

IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-llvmcpu-stack-allocation-limit=131072",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
]


def open_openvino(path: Path, feeds: Feeds, threads: int, _stem: Path, precision: str = "f32") -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Or importing it would call home.
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feeds.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


def compile_for_iree(path: Path, feeds: Feeds, module: Path) -> bool:
    model, fixed, text = onnx.load(path.resolve()), module.with_suffix(".fixed.onnx"), module.with_suffix(".mlir")
    for given in model.graph.input:
        for axis, extent in zip(given.type.tensor_type.shape.dim, feeds[given.name].shape, strict=True):
            axis.dim_value = extent
    del model.graph.value_info[:]
    folding = onnxruntime.SessionOptions()  # Of the shape arithmetic, which IREE's importer leaves dynamic.
    folding.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    folding.optimized_model_filepath = str(fixed)
    onnxruntime.InferenceSession(model.SerializeToString(), folding)
    tools = Path(sys.executable).parent
    opset = max(17, *(entry.version for entry in model.opset_import if not entry.domain))
    steps: list[list[Any]] = [
        [tools / "iree-import-onnx", fixed, f"--opset-version={opset}", "-o", text],
        [tools / "iree-compile", text, *IREE_FLAGS, "-o", module],
    ]
    has_compiled = all(subprocess.run(step).returncode == 0 for step in steps)
    fixed.unlink()
    text.unlink(missing_ok=True)
    return has_compiled


def open_iree(path: Path, feeds: Feeds, threads: int, stem: Path) -> Run | None:
    """None if it cannot compile the model. Compiling takes minutes, so the module is kept at `stem`."""
    import iree.runtime

    module = stem.with_suffix(".vmfb")
    if not module.exists() and not compile_for_iree(path, feeds, module):
        module.write_bytes(b"")
    if module.stat().st_size == 0:
        return None
    iree.runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    loaded = iree.runtime.load_vm_flatbuffer_file(str(module), driver="local-task")
    entry = loaded[next(name for name in loaded.vm_module.function_names if "$" not in name and name != "__init")]

    def run() -> Any:
        results = entry(*feeds.values())
        return np.asarray(results[0] if isinstance(results, tuple) else results)

    return run


OTHER_PEERS: dict[str, Callable[[Path, Feeds, int, Path], Run | None]] = {"OpenVINO": open_openvino, "IREE": open_iree}
