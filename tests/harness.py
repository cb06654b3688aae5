"""Runs the rlxc command as a user would."""

import json
import os
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

ROOT = Path(__file__).parents[1]
DIGITS = ROOT / "examples/digits"
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
# The sanitizer's fixed layout of memory cannot cope with a fully random one.
THREAD_SANITIZER = [
    "env",
    f"TSAN_OPTIONS=halt_on_error=1 suppressions={ROOT}/tests/thread_sanitizer.supp",
    "setarch",
    "-R",
]
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "--host", "localhost"]


class Rlxc:
    def __init__(self, folder):
        self.folder = folder
        self.program = "rlxc"
        # No GPU of the machine's own takes part, until a test names a driver.
        self.environment = {
            "RLXC_CUDA_DRIVER": "absent.so",
            "RLXC_VULKAN_LOADER": "absent.so",
            "RLXC_CACHE_DIR": str(folder / "cache"),
        }

    def use_lavapipe(self):
        """Under the validation layer, with every call logged."""
        self.environment |= {
            "RLXC_VULKAN_LOADER": str(ROOT / "build/lib/libvkshim.so"),
            "VK_DRIVER_FILES": str(next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))),
            "LP_NATIVE_VECTOR_WIDTH": "256",
            "VKSHIM_VALIDATE": "sync",
            "VKSHIM_LOG": str(self.folder / "vulkan.log"),
        }

    def use(self, target):
        """The options that run on a target: a GPU's is simulated."""
        if target == "vulkan":
            self.use_lavapipe()
        if target == "cuda":
            self.environment["RLXC_CUDA_DRIVER"] = str(ROOT / "build/lib/ptxsim/libcuda.so.1")
        return f"--target={target}", "--no-fallback"

    def vulkan_calls(self):
        return (self.folder / "vulkan.log").read_text().split()

    def call(self, *arguments):
        command, environment = [ROOT / "build/bin" / self.program, *map(str, arguments)], os.environ | self.environment
        return subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, errors="replace", timeout=300
        )

    def __call__(self, *arguments):
        result = self.call(*arguments)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def fails(self, *arguments, status=1):
        result = self.call(*arguments)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        assert "Fix: " in result.stderr
        assert "fault in rlxc" not in result.stderr
        return result.stderr

    def save(self, model, name="model.onnx"):
        onnx.save(model, self.folder / name)
        return self.folder / name

    def feed(self, feeds):
        np.savez(self.folder / "inputs.npz", **feeds)
        return "--inputs", "inputs.npz"

    def outputs(self):
        with np.load(self.folder / "outputs.npz") as archive:
            return list(archive.values())

    def run(self, path, feeds, *options):
        self("run", path, *self.feed(feeds), "-o", "outputs.npz", *options)
        return self.outputs()

    def check_against_peer(self, path, feeds, compiled=None, options=(), tolerance=1e-5):
        expected = onnxruntime.InferenceSession(path).run(None, feeds)
        for got, want in zip(self.run(compiled or path, feeds, *options), expected, strict=True):
            assert_close(got, want, tolerance)


def assert_close(got, want, tolerance=1e-5):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = got.astype(float), want.astype(float)
    assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype=np.float32)


def parse(text, opset=18, **weights):
    """A model from ONNX's own text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def download(repository, file):
    try:
        return huggingface_hub.hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"{repository} did not download: {error}")
