"""ONNX exports of small random models, with what transformers generates. `scripts/check-exports` writes them."""

import tarfile

import numpy as np
from harness import ROOT, assert_close

FOLDER = ROOT / "tests/data/exports"
PROMPT = [5, 17, 39, 3, 45, 27, 20, 8, 9, 50, 33]
STEPS = 12


def unpack(name, folder):
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(folder)
    return folder


def check(rlxc, folder, *options, model=None):
    """`model` stands for the folder, as a package or one of its files does."""
    has_features = (folder / "features.npy").exists()
    request = ("--features", folder / "features.npy") if has_features else ("--tokens", ",".join(map(str, PROMPT)))
    report = rlxc.json(
        "generate", model or folder, *request, "-n", STEPS, "--ignore-eos", "--logits", "logits.npy", *options
    )
    with np.load(folder / "expected.npz") as expected:
        start = report.get("start_tokens", PROMPT)
        assert start + report["tokens"] == expected["tokens"].tolist()
        assert_close(np.load(rlxc.folder / "logits.npy"), expected["logits"], 1e-4)
    return report
