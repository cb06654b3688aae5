"""scripts/codegen-diff, with this build on both sides."""

import subprocess

from harness import ROOT


def codegen_diff(folder, *options):
    command = [ROOT / "scripts/codegen-diff", ROOT / "build", ROOT / "build/bin/rlxc", "--work", folder]
    command += ["--cases", "graphs/convolution", "--archs", "sm_80", "--precisions", "default", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_it_flags_a_changed_tile_size_and_nothing_else(tmp_path):
    same = codegen_diff(tmp_path, "--stages", "source", "plan", "package")
    assert (same.returncode, same.stdout) == (0, "1 same, 0 different, 0 refused by both\n")
    deeper = codegen_diff(tmp_path, f"--new-options=--tuning {ROOT / 'tests/data/tuning-gpu-v1.json'}")
    assert deeper.returncode == 1
    headings = [line for line in deeper.stdout.splitlines() if line.startswith("graphs/")]
    assert headings == ["graphs/convolution --target=cuda --arch=sm_80: kernel conv32x32 differs"]


def test_it_flags_a_model_that_only_one_side_compiles(tmp_path):
    result = codegen_diff(tmp_path, "--new-options=--dim absent=1")
    assert result.returncode == 1
    assert "-executable cuda" in result.stdout
