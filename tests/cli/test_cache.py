import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import DIGITS, ROOT, assert_close, normal, parse

X = normal(3, 4)
LAYER = "g (float[n, 4] x) => (float[n, 4] y) {{ h = MatMul(x, w) c = Constant<value_float = {}>() y = Mul(h, c) }}"


def layer(rlxc, weights=None, scale=2.0, name="model.onnx"):
    return rlxc.save(parse(LAYER.format(scale), w=normal(4, 4) if weights is None else weights), name)


def run(rlxc, path, *options):
    return rlxc.json("run", path, *rlxc.feed({"x": X}), "-o", "outputs.npz", *options)


def entries(rlxc):
    return sorted((rlxc.folder / "cache").glob("*.rlxc-cache"))


def start(rlxc, *arguments, **options):
    command = [ROOT / "build/bin/rlxc", *map(str, arguments)]
    environment = os.environ | rlxc.environment
    return subprocess.Popen(command, cwd=rlxc.folder, env=environment, stdout=-1, stderr=-1, text=True, **options)


def test_a_hit_takes_its_kernels_from_the_entry_and_its_weights_from_the_model(rlxc):
    assert run(rlxc, layer(rlxc))["cache_miss_reason"] == "no entry has this graph"
    (entry,) = entries(rlxc)
    written = entry.stat().st_ino
    tuned = normal(4, 4) + 1
    (rlxc.folder / "elsewhere").mkdir()
    assert run(rlxc, layer(rlxc, tuned, name="elsewhere/tuned.onnx"))["cache"] == "hit"
    assert_close(rlxc.outputs()[0], X @ tuned * 2)
    assert (entries(rlxc), entry.stat().st_ino) == ([entry], written)
    assert run(rlxc, "model.onnx", "--no-cache")["cache"] == "off"


def test_each_part_of_the_key_changes_it_and_is_named(rlxc):
    run(rlxc, layer(rlxc))
    assert "no entry" in run(rlxc, layer(rlxc, scale=3.0, name="scaled.onnx"))["cache_miss_reason"]
    assert_close(rlxc.outputs()[0], X @ normal(4, 4) * 3)
    assert "no entry" in run(rlxc, "model.onnx", "--dim=n=3")["cache_miss_reason"]
    assert "other options" in run(rlxc, "model.onnx", "--precision=f32")["cache_miss_reason"]
    assert "other targets" in run(rlxc, "model.onnx", "--arch=x86-64-v2")["cache_miss_reason"]
    for entry in entries(rlxc):
        entry.rename(entry.with_stem(entry.stem[:-16] + "0" * 16))
    assert "another build" in run(rlxc, "model.onnx")["cache_miss_reason"]


def test_a_package_from_the_cache_has_the_same_bytes(rlxc):
    outcomes = [rlxc.json(layer(rlxc), "--target=cuda", "-o", name)["cache"] for name in ("a.rlxp", "b.rlxp")]
    assert outcomes == ["miss", "hit"]
    assert (rlxc.folder / "a.rlxp").read_bytes() == (rlxc.folder / "b.rlxp").read_bytes()


def test_a_damaged_entry_is_a_miss_and_is_rebuilt(rlxc):
    run(rlxc, layer(rlxc))
    (entry,) = entries(rlxc)
    sound = entry.read_bytes()
    for damaged in (b"", sound[:-1], sound + b"x", sound[:-200] + bytes([sound[-200] ^ 1]) + sound[-199:]):
        entry.write_bytes(damaged)
        assert "damaged" in run(rlxc, "model.onnx")["cache_miss_reason"]
        assert entry.read_bytes() == sound


def test_16_processes_race_for_one_key_while_it_is_deleted(rlxc):
    arguments = ["run", layer(rlxc), *rlxc.feed({"x": X})]
    with ThreadPoolExecutor(17) as pool:
        runs = [pool.submit(rlxc, *arguments, "-o", f"{i}.npz") for i in range(16)]
        while not all(one.done() for one in runs):
            for entry in entries(rlxc):
                entry.unlink(missing_ok=True)
            time.sleep(0.01)
    for i, one in enumerate(runs):
        one.result()
        assert_close(np.load(rlxc.folder / f"{i}.npz")["y"], X @ normal(4, 4) * 2)
    assert not list((rlxc.folder / "cache").glob("*.tmp"))


def test_a_writer_that_is_killed_leaves_no_entry(rlxc, tmp_path):
    # Its first write is cut short, and then the process is killed from within.
    (tmp_path / "kill.c").write_text(
        """#include <signal.h>
        #include <sys/syscall.h>
        long syscall(long, ...);
        long write(int file, const void* bytes, unsigned long size) {
          long written = syscall(SYS_write, file, bytes, size / 2);
          raise(SIGKILL);
          return written;
        }"""
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "kill.so", tmp_path / "kill.c"], check=True)
    rlxc.environment["LD_PRELOAD"] = str(tmp_path / "kill.so")
    assert rlxc.call("run", layer(rlxc), *rlxc.feed({"x": X})).returncode == -signal.SIGKILL
    del rlxc.environment["LD_PRELOAD"]
    assert not list((rlxc.folder / "cache").iterdir())
    leftover = rlxc.folder / "cache/key.rlxc-cache.0badcafe.tmp"  # As on a file system without nameless files.
    leftover.write_text("half")
    assert [run(rlxc, "model.onnx")["cache"] for _ in range(2)] == ["miss", "hit"]
    os.utime(leftover, (0, 0))
    rlxc("cache", "prune")
    assert list((rlxc.folder / "cache").iterdir()) == entries(rlxc)


def test_a_full_disk_is_one_warning_and_leaves_nothing(rlxc):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    process = start(rlxc, "run", layer(rlxc), *rlxc.feed({"x": X}), preexec_fn=fill_disk, restore_signals=False)
    output, warnings = process.communicate()
    assert (process.returncode, output[:12], warnings.count("warning")) == (0, "y: f32[3, 4]", 1)
    assert not list((rlxc.folder / "cache").iterdir())


@pytest.mark.parametrize("folder", ["/proc/rlxc", "model.onnx/cache", "dangling", ""])
def test_a_folder_that_cannot_be_written_is_one_warning(rlxc, folder):
    (rlxc.folder / "dangling").symlink_to("absent/absent")
    rlxc.environment |= {"RLXC_CACHE_DIR": folder, "XDG_CACHE_HOME": "", "HOME": ""}
    result = rlxc.call(layer(rlxc), "-o", "model.rlxp")
    assert (result.returncode, result.stderr.count("warning: the cache is not used")) == (0, 1)


def test_a_linked_folder_works_and_another_users_entry_is_not_run(rlxc):
    (rlxc.folder / "real").mkdir()
    (rlxc.folder / "cache").symlink_to("real")
    assert [run(rlxc, layer(rlxc))["cache"] for _ in range(2)] == ["miss", "hit"]
    if os.geteuid() != 0:
        pytest.skip("only root can give a file to another user")
    shutil.chown(entries(rlxc)[0], 12345)
    assert "another user's" in run(rlxc, "model.onnx")["cache_miss_reason"]


def test_the_least_recently_used_entry_goes_first(rlxc):
    paths = [layer(rlxc, scale=scale, name=f"{scale}.onnx") for scale in (2.0, 3.0, 5.0)]
    for path in paths[:2]:
        run(rlxc, path)
    for entry in entries(rlxc):
        os.utime(entry, (1, 1))
    (rlxc.folder / "cache/notes.txt").write_text("mine")
    rlxc.environment["RLXC_CACHE_MAX_BYTES"] = str(rlxc.json("cache", "info")["bytes"] * 5 // 4)
    assert [run(rlxc, paths[i])["cache"] for i in (0, 2, 0, 2, 1)] == ["hit", "miss", "hit", "hit", "miss"]
    assert rlxc.json("cache", "info")["entries"] == 2
    assert rlxc.json("cache", "clear")["entries"] == 0
    assert [path.name for path in (rlxc.folder / "cache").iterdir()] == ["notes.txt"]
    rlxc.environment["RLXC_CACHE_MAX_BYTES"] = "1GB"
    assert "whole number of bytes" in rlxc.fails("cache", "info")


def test_rlxc_run_runs_packages_and_nothing_else(rlxc):
    def rlxc_run(*arguments):
        command = [ROOT / "build/bin/rlxc-run", *arguments]
        return subprocess.run(command, env=os.environ | rlxc.environment, capture_output=True, text=True)

    result = rlxc_run("run", ROOT / "tests/data/digits-v1.rlxp", "--input", f"images={DIGITS}/images.npy", "--json")
    assert json.loads(result.stdout)["outputs"][0]["shape"] == [16]
    result = rlxc_run("bench", DIGITS / "digits.onnx")
    assert (result.returncode, "has no compiler" in result.stderr) == (1, True)
    assert rlxc_run(DIGITS / "digits.onnx", "-o", "x.rlxp").returncode == 2


@pytest.mark.parametrize("text", ["", '{"rlxc_tuning": 1, "reco', '{"rlxc_tuning": 2}'])
def test_tuning_records_in_the_cache_stop_no_compile(rlxc, text):
    (rlxc.folder / "cache").mkdir()
    (path := rlxc.folder / "cache/tuning.json").write_text(text)
    result = rlxc.call("run", layer(rlxc), *rlxc.feed({"x": X}))
    assert (result.returncode, result.stderr.count("warning: tuning records are not used")) == (0, 1)
    rlxc("cache", "clear")
    assert path.exists() == ("2" in text)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be other users")
def test_each_user_of_a_sticky_folder_gets_an_entry():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        model = shutil.copy(DIGITS / "digits.onnx", folder)
        with open(ROOT / "build/bin/rlxc", "rb") as program:  # They may be unable to reach it by its path.

            def call(user, *arguments):
                command = [f"/proc/self/fd/{program.fileno()}", *arguments, "--json", "--cache-dir", folder]
                return json.loads(subprocess.check_output(command, user=user, pass_fds=[program.fileno()]))

            bench = "bench", model, "--target=cpu", "--runs=1"
            assert [call(user, *bench)["cache"] for user in (12345, 12346, 12346)] == ["miss", "miss", "hit"]
            assert [call(12346, "cache", "clear")["entries"], call(12345, "cache", "info")["entries"]] == [0, 1]
