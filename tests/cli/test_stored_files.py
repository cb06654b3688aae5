"""Files of format version 1, as a release wrote them. They are never made again."""

import numpy as np
import pytest
from harness import DIGITS, ROOT

DATA = ROOT / "tests/data"
IMAGES = np.load(DIGITS / "images.npy")
LABELS = [int(label) for label in (DIGITS / "labels.txt").read_text().split()]


def test_a_cpu_package(rlxc):
    assert rlxc.run(DATA / "digits-v1.rlxp", {"images": IMAGES})[0].tolist() == LABELS


@pytest.mark.parametrize("target", ["cuda", "vulkan", "cpu"])
def test_a_gpu_package(rlxc, target):
    assert rlxc.run(DATA / "digits-gpu-v1.rlxp", {"images": IMAGES}, *rlxc.use(target))[0].tolist() == LABELS


def test_a_quantized_decoder(rlxc):
    """Its weights are random, and the tokens are those that transformers gave."""
    assert rlxc.json("generate", DATA / "decoder-v1.rlxp", "--tokens", "5,9,0", "-n", 6)["tokens"] == [
        8,
        28,
        30,
        24,
        28,
        28,
    ]


@pytest.mark.parametrize("name", ["loop-v1.rlxp", "loop-v1.txt"])
def test_a_loop_and_a_size_that_the_data_decide(rlxc, name):
    doubled, places = rlxc.run(DATA / name, {"x": np.float32([0, 3, 0, -1]), "trips": np.int64(3)})
    assert (doubled.tolist(), places.tolist()) == ([0, 24, 0, -8], [[1, 3]])


def test_a_backward_entry_point(rlxc):
    """It is of x * w, where w is [2, 3]."""
    feeds = {"x": np.float32([5, 7]), "y.grad": np.float32([1, 10])}
    rlxc.run(DATA / "backward-v1.rlxp", feeds, "--entry=backward")
    with np.load(rlxc.folder / "outputs.npz") as gradients:
        assert {name: x.tolist() for name, x in gradients.items()} == {"x.grad": [2, 30], "w.grad": [5, 70]}
