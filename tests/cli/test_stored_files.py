"""Files of each format version, as a release wrote them. They are never made again.

A file of NumPy's beside one holds the results that the same release gave.
"""

import lzma

import numpy as np
import pytest
from harness import DIGITS, ROOT, assert_close, normal

DATA = ROOT / "tests/data"
IMAGES = np.load(DIGITS / "images.npy")
LABELS = [int(label) for label in (DIGITS / "labels.txt").read_text().split()]


def unpacked(rlxc, name):
    path = rlxc.folder / name
    path.write_bytes(lzma.decompress((DATA / f"{name}.xz").read_bytes()))
    return path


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


def check_results(rlxc, name, *options):
    with np.load((DATA / name.replace("-v2", "-v1")).with_suffix(".npz")) as stored:
        feeds, expected = (
            {key.removeprefix(side): x for key, x in stored.items() if key.startswith(side)}
            for side in ("input.", "output.")
        )
    rlxc.run(DATA / name, feeds, *options)
    with np.load(rlxc.folder / "outputs.npz") as outputs:
        assert list(outputs) == list(expected)
        for key, want in expected.items():
            assert_close(outputs[key], want, 1e-4 if want.dtype.kind == "f" else 0)


# These and the texts of the other tests hold every operator and every key.
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("operators-v1.txt", "cpu"),
        ("operators-v1.txt", "cuda"),
        ("operators-v2.txt", "cpu"),
        ("prepared-cpu-v1.txt", "cpu"),
        ("prepared-gpu-v1.txt", "cpu"),
        ("prepared-gpu-v1.txt", "cuda"),
    ],
)
def test_graph_text(rlxc, name, target):
    check_results(rlxc, name, *rlxc.use(target))


@pytest.mark.parametrize("target", ["cuda", "vulkan", "cpu"])
@pytest.mark.parametrize("name", ["custom-v1.txt", "custom-v1.rlxp"])
def test_custom_kernels_of_two_outputs(rlxc, name, target):
    """One kernel's outputs share a type, and the other's do not."""
    check_results(rlxc, name, *rlxc.use(target))


@pytest.mark.parametrize(("suffix", "target"), [("txt", "cpu"), ("rlxp", "cpu"), ("rlxp", "cuda"), ("rlxp", "vulkan")])
def test_dispatches_of_several_results_and_launches(rlxc, suffix, target):
    """A kernel of two outputs makes the queries of an attention whose keys are split."""
    x, cache = normal(32), normal(1, 200, 16).astype(np.float16)
    model = unpacked(rlxc, "dispatches-v2.rlxp") if suffix == "rlxp" else DATA / "dispatches-v2.txt"
    attended, counts = rlxc.run(model, {"x": x, "cache": cache}, *rlxc.use(target))
    keys = cache[0].astype(float)
    weights = np.exp(1.5 * x.reshape(2, 1, 16) @ keys.T / 4)
    assert_close(attended, np.float32(weights @ keys / weights.sum(-1, keepdims=True)))
    assert counts.tolist() == np.bincount(np.flatnonzero(x > 0) % 3).tolist()


def test_an_output_that_nothing_reads_becomes_a_workspace(rlxc):
    text = (DATA / "dispatches-v2.txt").read_text()
    (rlxc.folder / "graph.txt").write_text(text.replace("output attended %6\n", ""))
    (counts,) = rlxc.run("graph.txt", {"x": np.ones(32, np.float32), "cache": np.ones((1, 200, 16), np.float16)})
    assert counts.tolist() == [11, 11, 10]
    assert "3 launches through" in rlxc("graph.txt", "--emit=plan")
    for old, new in ("index=1", "index=2"), ("reshape %3 shape=[2, 1, 16]", "neg %2"), ("counts %4", "counts %2"):
        (rlxc.folder / "graph.txt").write_text(text.replace(old, new))
        assert "several" in rlxc.fails("graph.txt", "--emit=plan")


def test_kernel_text(rlxc):
    scaled, counts = rlxc.run(DATA / "custom-v1.rlxk", {"x": np.float32([2, -4, 6, 8])})
    assert (scaled.tolist(), counts.tolist()) == ([3, -6, 9, 12], [2, 0, 1])


def check_logits(rlxc, model, stored, tolerance, *options):
    """The prompt is long enough for a decode step's keys to come in several parts."""
    prompt, want = ",".join(str(7 * n % 24) for n in range(131)), np.load(DATA / stored)
    report = rlxc.json("generate", model, "--tokens", prompt, "-n", len(want), "--logits", "logits.npy", *options)
    assert_close(np.load(rlxc.folder / "logits.npy"), want, tolerance)
    assert report["tokens"] == want.argmax(axis=1).tolist()


# The first rounds activations to bytes and both round their cache to f16, which magnifies the last bits of a sum.
@pytest.mark.parametrize(
    ("name", "target", "options", "tolerance"),
    [
        ("decoder-for-cpu-v1", "cpu", [], 1e-2),
        ("decoder-for-gpu-v1", "cpu", ["--precision=f32"], 1e-3),
        ("decoder-for-gpu-v1", "cuda", ["--precision=f32"], 1e-3),
    ],
)
def test_a_decoder_as_graph_text(rlxc, name, target, options, tolerance):
    check_logits(rlxc, DATA / f"{name}.txt", f"{name}.npy", tolerance, *rlxc.use(target), *options)


@pytest.mark.parametrize(("target", "sm"), [("cuda", "80"), ("cuda", "90"), ("vulkan", "")])
def test_a_quantized_decoder_for_gpus(rlxc, target, sm):
    rlxc.environment["PTXSIM_SM"] = sm
    check_logits(rlxc, unpacked(rlxc, "decoder-gpu-v1.rlxp"), "decoder-gpu-v1.npy", 1e-4, *rlxc.use(target))


@pytest.mark.parametrize("target", ["cuda", "vulkan"])
def test_a_decoder_that_chooses_tokens_on_the_device(rlxc, target):
    """The logits are CUDA's. Activations are rounded to bytes, which magnifies the last bits of a sum."""
    rlxc.environment["PTXSIM_SM"] = "90"
    model, options = unpacked(rlxc, "decoder-gpu-v2.rlxp"), rlxc.use(target)
    check_logits(rlxc, model, "decoder-gpu-v2.npy", 2e-2, *options)
    sampling = "--temperature=2", "--top-k=9", "--top-p=0.9", "--seed=1"
    report = rlxc.json("generate", model, "--tokens", "5,9,0", "-n", 6, *sampling, *options)
    assert report["tokens"] == [11, 19, 23, 5, 22, 22]


def test_a_decoder_with_rules_for_its_logits(rlxc):
    """Its weights are random, and the tokens are those that transformers gave."""
    report = rlxc.json("generate", unpacked(rlxc, "rules-v2.rlxp"), "--tokens", "1,3", "-n", 8)
    assert report["tokens"] == [8, 5, 13, 9, 11, 0, 14, 7]


def test_alternative_executables_and_index_checks(rlxc):
    """It is of (a + b)[2 * i], where either size may be 1."""
    model, a = unpacked(rlxc, "alternatives-v2.rlxp"), np.float32([1, 2, 3])
    for b, want in ([10, 20, 30], 33), ([10], 13):
        assert rlxc.run(model, {"a": a, "b": np.float32(b), "i": np.int64([1])})[0].tolist() == [want]
    assert "index" in rlxc.fails("run", model, *rlxc.feed({"a": a, "b": a, "i": np.int64([2])})).lower()


@pytest.mark.parametrize(("target", "arch"), [("cuda", "sm_80"), ("vulkan", "subgroup8")])
def test_tuning_records_for_gpus_still_apply(rlxc, target, arch):
    options, records = (*rlxc.use(target), f"--arch={arch}"), ("--tuning", DATA / "tuning-gpu-v1.json")
    source = DATA / "convolution-v1.txt", "--emit=source", *options
    assert rlxc(*source, *records) != rlxc(*source)
    check_results(rlxc, "convolution-v1.txt", *options, *records)
