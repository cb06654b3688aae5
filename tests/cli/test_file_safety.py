"""No command loses a user's file, leaves one behind, or reads one that is no part of the model."""

import os
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest
from harness import DIGITS, ROOT, normal, parse
from test_files import SCALE, X, save_decoder

PACKAGE = ROOT / "tests/data/digits-v1.rlxp"
IMAGES = "--input", f"images={DIGITS / 'images.npy'}"
# Sends a signal from within a large write. With NAMED, the file system has no nameless files.
SABOTEUR = """#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
/* A job in the background inherits that it is ignored. */
__attribute__((constructor)) static void heed_interrupts(void) { signal(SIGINT, SIG_DFL); }
ssize_t write(int file, const void* bytes, size_t size) {
  if (size > 400) kill(getpid(), atoi(getenv("SIGNAL")));
  return syscall(SYS_write, file, bytes, size);
}
int access(const char* path, int mode) {
  return getenv("NAMED") && strstr(path, "/proc/self/fd") ? -1 : syscall(SYS_faccessat, -100, path, mode);
}"""


def save_with_data(folder):
    folder.mkdir(exist_ok=True)
    onnx.save(parse(SCALE, w=X), folder / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)


def as_cached(folder):
    """Makes each file a link into a folder of blobs."""
    (blobs := folder.with_name("blobs")).mkdir(exist_ok=True)
    for i, path in enumerate([path for path in folder.rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(blobs / f"{folder.name}{i}"))


def test_an_output_is_never_an_input(rlxc):
    save_with_data(rlxc.folder)
    save_decoder(rlxc.folder / "decoder")
    rlxc("model.onnx", "--arch=native", "-o", "package")
    np.save(rlxc.folder / "x.npy", X)
    np.savez(rlxc.folder / "y.npz", y=X * X)
    (rlxc.folder / "alias.npy").symlink_to("x.npy")
    x = "--input", "x=x.npy"
    for *command, output in [
        ("run", "model.onnx", *x, "-o", "x.npy"),
        ("run", "model.onnx", "--input", "x=alias.npy", "--trace", "x.npy"),
        ("run", "package", *rlxc.feed({"x": X}), "-o", "inputs.npz"),
        ("run", "package", *x, "-o", "package/weights/shards/000.pack.bin"),
        ("bench", "package", *x, "--runs=1", "--report", "x.npy"),
        ("check", "model.onnx", *x, "--junit", "x.npy"),
        ("check", "model.onnx", *x, "--expect", "y.npz", "--junit", "y.npz"),
        ("generate", "decoder", "--tokens=1", "--logits", "decoder/generation_config.json"),
        ("decoder/config.json", "--emit=graph", "-o", "decoder/generation_config.json"),
    ]:
        before = (rlxc.folder / output).read_bytes()
        assert "write to another file" in rlxc.fails(*command, output), command
        assert (rlxc.folder / output).read_bytes() == before
    assert "two outputs" in rlxc.fails("run", "package", *x, "-o", "out", "--trace", "./out", status=2)


@pytest.mark.parametrize("output", ["a.rlxp", "a.zip", "a"])
def test_writing_again_keeps_the_permissions(rlxc, output):
    rlxc("convert", PACKAGE, "-o", output)
    paths = [rlxc.folder / output, *(rlxc.folder / output).rglob("*")]
    for path in paths:
        path.chmod(0o710 if path.is_dir() else 0o640)
        if os.geteuid() == 0:
            os.chown(path, 12345, 54321)

    def permissions():
        return [(path.stat().st_mode, path.stat().st_uid, path.stat().st_gid) for path in paths]

    before = permissions()
    rlxc("convert", PACKAGE, "-o", output)
    assert permissions() == before


def test_a_signal_leaves_the_old_output_and_nothing_else(rlxc, tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "saboteur.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"], input=SABOTEUR, text=True, check=True)
    commands = [("convert", PACKAGE, "-o", name) for name in ("a.rlxp", "a.zip", "a")]
    commands += ("tier", PACKAGE, "--cold", "", "-o", "a.rlxp"), ("run", PACKAGE, *IMAGES, "--trace", "trace.json")
    for command in commands:
        rlxc(*command)

    def files():
        return {path: path.is_file() and path.read_bytes() for path in rlxc.folder.rglob("*")}

    before = files()
    for number, more in (signal.SIGINT, {}), (signal.SIGTERM, {"NAMED": "1"}):
        rlxc.environment |= {"LD_PRELOAD": str(library), "SIGNAL": str(int(number))} | more
        for command in commands:
            assert (rlxc.call(*command).returncode, files()) == (-number, before), command


def test_a_models_files_may_link_to_its_blobs_and_nowhere_else(rlxc):
    folder = rlxc.folder
    save_with_data(folder / "onnx")
    save_decoder(folder / "decoder")
    (folder / "decoder/tokenizer.json").write_text('{"password": "secret"}')
    rlxc("onnx/model.onnx", "--arch=native", "-o", "package")
    rlxc("onnx/model.onnx", "--emit=graph", "-o", "graph.txt")
    rlxc("graph.txt", "--emit=graph")
    (folder / "text").mkdir()
    assert "outside the model's" in rlxc.fails(
        shutil.copy(folder / "graph.txt", folder / "text/a.onnx"), "--emit=graph"
    )
    for command, member in [
        (("onnx/model.onnx", "--emit=graph"), "onnx/data"),
        (("decoder", "--emit=graph"), "decoder/a.safetensors"),
        (("decoder", "--emit=graph"), "decoder/tokenizer.json"),
        (("verify", "package"), "package/weights/shards/000.pack.bin"),
    ]:
        path = folder / member
        if not path.is_symlink():
            as_cached(folder / member.split("/")[0])
        rlxc(*command)
        blob = path.resolve()
        path.unlink()
        path.symlink_to(shutil.copy(blob, folder / "private"))
        assert "outside the model's folder" in rlxc.fails(*command)
        path.unlink()
        path.symlink_to(blob)


def test_a_misspelt_command_is_blamed_and_not_the_model(rlxc):
    assert "benhc is not a command" in rlxc.fails("benhc", DIGITS / "digits.onnx", status=2)


def test_bench_counts_the_branch_that_ran_and_every_trip(rlxc):
    branches = """g (bool c, float[8, 8] x) => (float[] y) { y = If(c) <
        then_branch = a () => (float[] p) { p = MatMul(x, x) },
        else_branch = b () => (float[] q) { q = Softmax(x) }> }"""
    trips = """g (int64 n, float[8, 8] x) => (float[] y) { y = Loop(n, , x) <
        body = b (int64 i, bool c, float[8, 8] a) => (bool d, float[8, 8] z) { d = Identity(c) z = MatMul(a, x) }> }"""

    def products(text, **feeds):
        arguments = rlxc.save(parse(text)), *rlxc.feed(feeds | {"x": normal(8, 8)})
        kernels = rlxc.json("bench", *arguments, "--runs=1")["kernels"]
        return [kernel["calls"] for kernel in kernels if kernel["gflops"] > 0]

    assert [products(branches, c=True), products(branches, c=False), products(trips, n=5)] == [[1], [], [5]]
