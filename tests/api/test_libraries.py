import os
import re
import subprocess
import tarfile

import numpy as np
import pytest
from harness import DIGITS, ROOT, parse


def call(*command, **variables):
    result = subprocess.run(list(map(str, command)), env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("target", ["cpu", "cuda", "vulkan"])
def test_a_program_runs_on_host_and_device_buffers(rlxc, target):
    rlxc.use_lavapipe()
    rlxc.environment["RLXC_CUDA_DRIVER"] = str(ROOT / "build/lib/ptxsim/libcuda.so.1")
    text = "g (float[n, 2] x) => (float[n, 2] y, float[n, 2] z) { y = Mul(x, w) z = Identity(x) }"
    path = rlxc.save(parse(text, w=np.array([2, 2], np.float32)))
    call(ROOT / "build/bin/rlxc-use_api", path, rlxc.folder / "model.rlxp", target, **rlxc.environment)


def test_the_cpp_example_compiles_and_classifies(rlxc):
    assert call(ROOT / "build/bin/rlxc-classify", DIGITS / "digits.onnx", **rlxc.environment) == "1, on cpu\n"


def test_the_runtime_archive_is_small_and_serves_the_c_example(rlxc, tmp_path):
    only_runtime = ["-D", "CPACK_COMPONENTS_ALL=runtime"]
    call("cpack", "--config", ROOT / "build/CPackConfig.cmake", "-B", tmp_path, *only_runtime)
    with tarfile.open(next(tmp_path.glob("*runtime.tar.gz"))) as archive:
        archive.extractall(prefix := tmp_path / "prefix")
    library = next(prefix.glob("lib*/**/librlxc_runtime.so")).resolve()
    assert library.stat().st_size < 3_000_000
    assert not re.search("LLVM|glslang|SPIRV|vulkan|cuda", call("ldd", library))
    exported = call("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert exported and all(name.startswith("rlxc_") for name in exported)

    package = ROOT / "tests/data/digits-v1.rlxp"
    call("cmake", "-S", ROOT / "examples/c", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path / "build")
    assert call(tmp_path / "build/classify", package) == "1, on cpu\n"

    flags = call("pkg-config", "--cflags", "--libs", "rlxc_runtime", PKG_CONFIG_PATH=str(library.parent / "pkgconfig"))
    strict = ["-std=c99", "-pedantic", "-Wall", "-Werror"]
    call("cc", *strict, ROOT / "examples/c/classify.c", *flags.split(), "-o", tmp_path / "classify")
    assert call(tmp_path / "classify", package, LD_LIBRARY_PATH=str(library.parent)) == "1, on cpu\n"


def test_eight_threads_share_one_model_under_thread_sanitizer(tmp_path):
    np.save(tmp_path / "images.npy", np.load(DIGITS / "images.npy"))
    # The sanitizer's fixed layout of memory cannot cope with a fully random one.
    program = ["setarch", "-R", ROOT / "build/threads/bin/rlxc-run-package"]
    call(*program, ROOT / "tests/data/digits-v1.rlxp", tmp_path, 8, TSAN_OPTIONS="halt_on_error=1")
    assert " ".join(map(str, np.load(tmp_path / "digit.npy"))) == (DIGITS / "labels.txt").read_text().strip()
