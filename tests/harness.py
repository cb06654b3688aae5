"""Runs the rlxc command as a user would."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

ROOT = Path(__file__).parents[1]
DIGITS = ROOT / "examples/digits"


class Rlxc:
    def __init__(self, folder):
        self.folder = folder

    def call(self, *arguments):
        command = [ROOT / "build/bin/rlxc", *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, errors="replace", timeout=120)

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

    def check_against_peer(self, path, feeds, compiled=None):
        expected = onnxruntime.InferenceSession(path).run(None, feeds)
        for got, want in zip(self.run(compiled or path, feeds), expected, strict=True):
            assert_close(got, want)


def assert_close(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = got.astype(float), want.astype(float)
    assert np.linalg.norm(got - want) <= 1e-5 * np.linalg.norm(want)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype=np.float32)


def parse(text, opset=18, **weights):
    """A model from ONNX's own text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model
