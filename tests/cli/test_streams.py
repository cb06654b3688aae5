import os
import subprocess

import numpy as np
import pytest
from harness import DIGITS, ROOT

GENERATE = "generate", ROOT / "tests/data/decoder-v1.rlxp", "--tokens", "5,9,0"


def redirected(rlxc, redirection, *arguments):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", ROOT / "build/bin/rlxc", *map(str, arguments)]
    return subprocess.run(command, cwd=rlxc.folder, env=os.environ | rlxc.environment, capture_output=True, text=True)


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-", "<&- >&-"])
@pytest.mark.parametrize(
    "arguments",
    [
        (*GENERATE, "-n", 3, "--logits", "logits.npy"),
        (*GENERATE, "-n", 3, "--json"),
        ("--version",),
        ("run", "--help"),
        ("devices",),
        (DIGITS / "digits.onnx", "--target=cpu", "--emit=kernels"),
    ],
)
def test_output_that_cannot_be_written_is_an_error(rlxc, redirection, arguments):
    result = redirected(rlxc, redirection, *arguments)
    assert (result.returncode, result.stderr.splitlines()[0]) == (1, "error: cannot write to standard output")
    assert not list(rlxc.folder.glob("*logits*"))


def test_warnings_go_nowhere_when_standard_error_is_closed(rlxc):
    result = redirected(rlxc, "2>&-", *GENERATE, "--ignore-eos", "-n", 9999, "--logits", "logits.npy")
    warned = rlxc.call(*GENERATE, "--ignore-eos", "-n", 9999, "--logits", "expected.npy")
    assert "is full" in warned.stderr
    assert (result.returncode, result.stdout) == (0, warned.stdout)
    np.testing.assert_array_equal(np.load(rlxc.folder / "logits.npy"), np.load(rlxc.folder / "expected.npy"))
    assert (rlxc.folder / "logits.npy").stat().st_size == (rlxc.folder / "expected.npy").stat().st_size
