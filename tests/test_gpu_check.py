"""gpu-check's decoders, at a tiny size. No time that is taken here says anything of a GPU."""

import json
import os
import shutil
import subprocess
import sys

import gpu_decode
import numpy as np
import pytest
from harness import ROOT

LLAMA_BENCH = """#!/bin/sh
echo '[{"n_depth": 0, "avg_ts": 100, "backends": "CUDA"}, {"n_depth": 40, "avg_ts": 50, "backends": "CUDA"}]'
"""


def gpu_check(rlxc, *options):
    bundle = rlxc.folder / "bundle"
    shutil.copytree(ROOT / "benchmarks", bundle)
    (bundle / "bin").symlink_to(ROOT / "build/bin")
    command = [sys.executable, bundle / "gpu_check.py", "--no-suite", "--no-pytorch", "--side=64", "--context=40"]
    result = subprocess.run([*command, *options], cwd=rlxc.folder, env=os.environ | rlxc.environment)
    report = json.loads((rlxc.folder / "gpu-check.json").read_text())
    assert (result.returncode, report["passed"], report["finished"]) == (0, True, True), report
    return report


def test_imitations_are_checked_and_never_timed(rlxc):
    rlxc.use("cuda")
    rlxc.use("vulkan")
    report = gpu_check(rlxc, "--imitations", "--decoders", "tiny-q4_k_m")
    assert report["copy"] == {}
    assert {name: sorted(result) for name, result in report["decode"]["tiny-q4_k_m"].items()} == {
        device: ["passed", "relative_error"] for device in ("cuda:0", "vulkan:0")
    }


def test_speeds_are_set_beside_the_copy_and_the_peer(rlxc):
    """lavapipe passes for a card, and a script for llama-bench."""
    rlxc.use("vulkan")
    (rlxc.folder / "llama-bench").write_text(LLAMA_BENCH)
    (rlxc.folder / "llama-bench").chmod(0o755)
    rlxc.environment |= {"VKSHIM_DISCRETE": "1", "VKSHIM_VALIDATE": "", "PATH": f"{rlxc.folder}:{os.environ['PATH']}"}
    report = gpu_check(rlxc, "--decoders", "tiny-bf16")
    speed = report["decode"]["tiny-bf16"]["vulkan:0"]["40"]
    weights, cache = 2 * 256 * (5 * 256 + 2 * 128 + 64), 2 * 2 * 128 * (40 + 64)
    assert speed["gbps"] == pytest.approx(speed["tokens_per_s"] * (weights + cache) / 1e9)
    assert speed["share_of_copy"] == pytest.approx(speed["gbps"] / report["copy"]["vulkan:0"]["gbps"])
    assert speed["speed_relative_to"] == {"llama.cpp": pytest.approx(speed["tokens_per_s"] / 50)}


def test_wrong_logits_fail_the_check(rlxc):
    def with_other_rope(command, path, *options):
        base, other = (np.float32(x).tobytes() for x in (500000, 10000))
        path.write_bytes(path.read_bytes().replace(base, other, 1))
        return rlxc.json(command, path, *options)

    assert gpu_decode.Decoder("tiny-q8_0", rlxc.folder, rlxc.json).check(["--target=cpu"], 40)["passed"]
    assert not gpu_decode.Decoder("tiny-q8_0", rlxc.folder, with_other_rope).check(["--target=cpu"], 40)["passed"]
