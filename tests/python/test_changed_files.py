"""Files that are damaged, or overwritten while a model reads them."""

import subprocess
import sys

import numpy as np
import pytest
import rlxc
from harness import parse

pytestmark = pytest.mark.usefixtures("private_cache")

W, X = np.full((512, 512), 1.25, np.float32), {"x": np.ones((1, 512), np.float32)}


@pytest.fixture
def package(tmp_path, private_cache):
    rlxc.compile(parse("g (float[1, 512] x) => (float[] y) { y = MatMul(x, w) }", w=W)).save(tmp_path / "a.rlxp")
    return tmp_path / "a.rlxp"


def test_no_reader_gives_a_damaged_weight(package):
    data = bytearray(package.read_bytes())
    data[-1] ^= 0x80
    package.write_bytes(data)
    unverified = rlxc.load(package, verify=False)
    assert unverified.run(X)["y"].min() == 510 * 1.25
    for read in rlxc.load, rlxc.compile, lambda path: list(rlxc.Package(path).tensors.values()):
        with pytest.raises(rlxc.ModelError, match="its checksum"):
            read(package)


@pytest.mark.parametrize(("mode", "share"), [("wb", 1), ("wb", 0), ("r+b", 1)])
def test_writing_over_a_loaded_package_is_an_error(package, mode, share):
    model, contents, data = rlxc.load(package), rlxc.Package(package), package.read_bytes()
    model.run(X)
    with package.open(mode) as file:
        file.write((data[:-4] + bytes(4)) * share)
    for use in lambda: model.run(X), lambda: model.save(package.with_name("b.zip")), lambda: dict(contents.tensors):
        with pytest.raises(rlxc.Error, match=r"a\.rlxp' has changed"):
            use()


def test_renaming_over_a_loaded_package_is_not(package):
    model = rlxc.load(package)
    package.with_name("new").write_text("other")
    package.with_name("new").replace(package)
    assert model.run(X)["y"].min() == 512 * 1.25


def test_a_package_that_is_cut_during_a_run_and_a_bus_error_of_the_hosts_own(package):
    script = """
import mmap, os, sys, threading, numpy, rlxc
model, x = rlxc.load(sys.argv[1]), numpy.ones((4096, 512), "f")
threading.Timer(0.05, os.truncate, [sys.argv[1], 0]).start()
try:
    while True:
        model.run({"x": x})
except rlxc.Error as error:
    print(error, flush=True)
with open(sys.argv[1], "r+b") as file:
    file.truncate(4096)
    own = mmap.mmap(file.fileno(), 4096)
    file.truncate(0)
    own[0]
"""
    rlxc.compile(parse("g (float[n, 512] x) => (float[] y) { y = MatMul(x, w) }", w=W)).save(package)
    done = subprocess.run([sys.executable, "-X", "faulthandler", "-c", script, package], capture_output=True, text=True)
    assert (done.returncode, "has changed" in done.stdout) == (-7, True)
    assert "Fatal Python error: Bus error" in done.stderr
