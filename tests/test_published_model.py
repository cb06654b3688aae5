import numpy as np
import onnxruntime
import pytest
from harness import ROOT, download


@pytest.fixture(scope="module")
def minilm():
    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def feeds(batch, tokens):
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": (ids % 7 > 0).astype(np.int64), "token_type_ids": ids % 2}


def test_one_minilm_package_serves_every_shape(rlxc, minilm):
    graph = rlxc(minilm, "--emit=graph")
    assert [graph.count(f"= {op} ") for op in ("attention", "layer_norm", "gelu", "softmax")] == [6, 13, 6, 0]
    rlxc(minilm, "--arch=native", "-o", "minilm.rlxp")
    for shape in [(1, 1), (3, 37), (1, 128)]:
        rlxc.check_against_peer(minilm, feeds(*shape), "minilm.rlxp")
    assert "sequence_length is 513, and may be at most 512" in rlxc.fails(
        "run", "minilm.rlxp", *rlxc.feed(feeds(1, 513))
    )


def test_int8_minilm_is_as_near_to_f32_as_in_onnx_runtime(rlxc, minilm):
    """One flipped rounding changes many later ones, so two right results can lie far apart."""
    quantized, inputs = download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), feeds(2, 37)
    exact, theirs = (onnxruntime.InferenceSession(path).run(None, inputs)[0] for path in (minilm, quantized))
    assert np.linalg.norm(rlxc.run(quantized, inputs)[0] - exact) <= 1.1 * np.linalg.norm(theirs - exact)


def test_minilm_on_vulkan_is_one_submission_of_at_most_60_dispatches(rlxc, minilm):
    rlxc(minilm, "--target=vulkan", "--no-fallback", "--arch=subgroup8", "-o", "minilm.rlxp")
    rlxc.use_lavapipe()
    for shape in [(2, 5), (1, 128)]:
        rlxc.check_against_peer(minilm, feeds(*shape), "minilm.rlxp", ["--target=vulkan"])
    calls = rlxc.vulkan_calls()
    last_recording = calls[max(i for i, name in enumerate(calls) if name == "vkBeginCommandBuffer") :]
    before = calls[: -len(last_recording)]
    assert before.count("vkBeginCommandBuffer") == before.count("vkQueueSubmit")
    assert last_recording.count("vkQueueSubmit") == 1
    assert 0 < last_recording.count("vkCmdDispatch") <= 60


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("f16", 1e-2)])
def test_minilm_on_the_ptx_simulator(rlxc, minilm, precision, tolerance):
    rlxc.environment["RLXC_CUDA_DRIVER"] = str(ROOT / "build/lib/ptxsim/libcuda.so.1")
    options = ["--target=cuda", f"--precision={precision}"]
    rlxc.check_against_peer(minilm, feeds(1, 37), options=options, tolerance=tolerance)


def test_a_piper_voice_whose_lengths_the_data_decide(rlxc):
    voice = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = np.random.default_rng(0).integers(1, 100, (2, 17))
    without_noise = {"input": phonemes, "input_lengths": np.array([17, 12]), "scales": np.float32([0, 1, 0])}
    rlxc.check_against_peer(voice, without_noise, tolerance=1e-4)
