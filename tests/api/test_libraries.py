import ctypes
import os
import re
import subprocess
import tarfile

import numpy as np
import pytest
from harness import DIGITS, ROOT, THREAD_SANITIZER, parse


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


class Step(ctypes.Structure):
    _fields_ = (
        ("token", ctypes.c_int64),
        ("text", ctypes.c_char_p),
        ("text_size", ctypes.c_size_t),
        ("logits", ctypes.POINTER(ctypes.c_float)),
        ("logit_count", ctypes.c_size_t),
    )


def test_a_generator_gives_logits_and_new_samples_unless_told_not_to():
    library, model = ctypes.CDLL(ROOT / "build/lib/librlxc_runtime.so"), ctypes.c_void_p()

    def listed(*options):
        return (ctypes.c_char_p * (len(options) + 1))(*(option.encode() for option in options))

    def steps(*options):
        generator, step, prompt = ctypes.c_void_p(), Step(), (ctypes.c_int64 * 1)(5)
        options = listed("max-tokens=12", "ignore-eos", *options)
        assert (
            library.rlxc_generator_from_tokens(model, prompt, ctypes.c_size_t(1), options, ctypes.byref(generator)) == 0
        )
        while library.rlxc_generator_next(generator, ctypes.byref(step)) == 0 and step.token >= 0:
            yield step.token, step.logits[: step.logit_count]
        library.rlxc_generator_free(generator)

    path = bytes(ROOT / "tests/data/decoder-v1.rlxp")
    assert library.rlxc_model_load(path, listed("target=cpu"), ctypes.byref(model)) == 0
    greedy = list(steps())
    assert len(greedy) == 12 and all(token == np.argmax(logits) for token, logits in greedy)
    assert list(steps("no-logits")) == [(token, []) for token, _ in greedy]
    assert list(steps("temperature=99")) != list(steps("temperature=99"))
    assert list(steps("temperature=99", "seed=0")) == list(steps("temperature=99", "seed=0"))
    library.rlxc_model_free(model)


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
    program = ROOT / "build/threads/bin/rlxc-run-package"
    call(*THREAD_SANITIZER, program, ROOT / "tests/data/digits-v1.rlxp", tmp_path, 8)
    assert " ".join(map(str, np.load(tmp_path / "digit.npy"))) == (DIGITS / "labels.txt").read_text().strip()


def test_tokenizing_says_how_much_room_it_needs():
    library, model = ctypes.CDLL(ROOT / "build/lib/librlxc_runtime.so"), ctypes.c_void_p()
    assert library.rlxc_model_load(bytes(ROOT / "tests/data/encoder-v1.rlxp"), None, ctypes.byref(model)) == 0
    size, count, tokens, text = (
        ctypes.c_size_t,
        ctypes.c_size_t(),
        (ctypes.c_int64 * 4)(),
        ctypes.create_string_buffer(9),
    )
    for capacity, expected in (3, [0, 0, 0, 0]), (4, [0, 4, 5, 2]):
        assert library.rlxc_model_tokenize(model, b"a b", size(3), 1, tokens, size(capacity), ctypes.byref(count)) == 0
        assert (count.value, list(tokens)) == (4, expected)
    assert library.rlxc_model_detokenize(model, tokens, size(4), 0, text, size(9), ctypes.byref(count)) == 0
    assert (count.value, text.value) == (3, b"a b")
    assert library.rlxc_model_tokenize(model, b"\xff", size(1), 1, None, size(0), ctypes.byref(count)) == 1
    library.rlxc_model_free(model)
