import json
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from decoders import make_model
from harness import DIGITS, normal, parse

IMAGES = "--input", f"images={DIGITS / 'images.npy'}"


@pytest.mark.parametrize("target", ["cpu", "cuda", "vulkan"])
def test_a_device_tests_itself(rlxc, target):
    report = rlxc.json("check", rlxc.use(target)[0], "--junit", "junit.xml")
    suite = ElementTree.parse(rlxc.folder / "junit.xml").getroot()
    assert (report["ok"], report["target"], suite.get("failures")) == (True, target, "0")
    assert [case.get("name") for case in suite] == [output["name"] for output in report["outputs"]]
    assert len(suite) > 10


def test_a_missing_device_is_never_made_up_for(rlxc):
    rlxc.fails("check", "--target=cuda", "--junit", "junit.xml", status=3)
    assert "no NVIDIA driver" in ElementTree.parse(rlxc.folder / "junit.xml").find("testcase/error").get("message")


@pytest.mark.parametrize(
    ("got", "expected"), [([1, 2, 3, -1e9], [500, -700, 9000, -1e9]), ([1e-3, 1e3, 2e3, 3e3], [2e-3, 1e3, 2e3, 3e3])]
)
def test_each_element_is_judged(rlxc, got, expected):
    np.savez(rlxc.folder / "expected.npz", y=np.float32(expected))
    model = rlxc.save(parse("g (float[4] x) => (float[] y) { y = Neg(x) }"))
    assert "FAIL y" in rlxc.call("check", model, *rlxc.feed({"x": -np.float32(got)}), "--expect", "expected.npz").stdout


def test_cancellation_and_rounding_boundaries_are_no_faults(rlxc):
    text = """g (float[4, 512] x) => (float[] y, float[] z, uint8[] q) {
        y = MatMul(x, w) c = Add(x, big) z = Sub(c, big) s = Mul(x, tenth) q = QuantizeLinear(s, tenth) }"""
    halves = np.arange(4 * 512, dtype=np.float32).reshape(4, 512) % 200 + 0.5
    w = normal(512, 3).astype(float)
    w -= np.linalg.pinv(halves.astype(float)) @ halves @ w  # Every sum is 0, but for rounding.
    model = parse(text, w=w.astype(np.float32), big=np.float32(1e9), tenth=np.float32(0.1))
    assert rlxc.json("check", rlxc.save(model), *rlxc.feed({"x": halves}))["ok"]


def test_narrow_weights_alone_loosen_no_tolerance(rlxc):
    text = "g (float[2, 64] x) => (float[] y) { v = Cast <to = 1> (w) y = MatMul(x, v) }"
    model = parse(text, w=normal(64, 32).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)))
    assert rlxc.json("check", rlxc.save(model))["outputs"][0]["tolerance"] == 1e-4


def test_a_model_against_the_evaluator_or_saved_outputs(rlxc):
    assert rlxc.json("check", DIGITS / "digits.onnx", *IMAGES)["ok"]
    rlxc("run", DIGITS / "digits.onnx", *IMAGES, "-o", "expected.npz")
    assert rlxc("check", DIGITS / "digits.onnx", *IMAGES, "--expect", "expected.npz").count("ok  ") == 2

    outputs = dict(np.load(rlxc.folder / "expected.npz"))
    outputs["confidence"][3] += 0.01
    np.savez(rlxc.folder / "expected.npz", **outputs)
    result = rlxc.call("check", DIGITS / "digits.onnx", *IMAGES, "--expect", "expected.npz", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, [output["ok"] for output in report["outputs"]], report["wrong_kernel"]) == (
        1,
        [True, False],
        None,
    )
    assert "element [3]" in report["outputs"][1]["detail"]
    assert "--expect is for these inputs" in result.stderr


@pytest.mark.parametrize(("target", "precision", "tolerance"), [("cpu", "f32", 1e-4), ("cuda", "f16", 1e-2)])
def test_a_package_against_saved_outputs_with_no_compiler(rlxc, target, precision, tolerance):
    rlxc("run", DIGITS / "digits.onnx", "--target=cpu", *IMAGES, "-o", "expected.npz")
    rlxc(DIGITS / "digits.onnx", *rlxc.use(target), f"--precision={precision}", "-o", "digits.rlxp")
    command = "check", "digits.rlxp", f"--target={target}", *IMAGES
    assert "--expect" in rlxc.fails(*command)
    assert rlxc.json(*command, "--expect", "expected.npz")["outputs"][1]["tolerance"] == tolerance
    rlxc.program = "rlxc-run"
    assert rlxc.json(*command, "--expect", "expected.npz")["ok"]

    outputs = dict(np.load(rlxc.folder / "expected.npz"))
    outputs["confidence"][3] += 0.1
    np.savez(rlxc.folder / "expected.npz", **outputs)
    result = rlxc.call(*command, "--expect", "expected.npz", "--junit", "junit.xml")
    assert (result.returncode, result.stdout.count("FAIL confidence")) == (1, 1)
    assert ElementTree.parse(rlxc.folder / "junit.xml").getroot().get("failures") == "1"


def test_a_mismatch_names_its_kernel_and_leaves_a_reproduction(rlxc):
    """The exponential overflows in f32, and not in the evaluator."""
    text = """g (float[n, 8] x) => (float[n, 8] y) {
        a = MatMul(x, w) b = Softmax(a) c = Add(b, big) e = Exp(c) d = Log(e) y = MatMul(d, w) }"""
    model = parse(text, w=normal(8, 8), big=np.float32(100))
    model.graph.node[1].name = "<lossy & co>"
    result = rlxc.call("check", rlxc.save(model), "--dim", "n=1..9", "--json", "--junit", "junit.xml")
    wrong = json.loads(result.stdout)["wrong_kernel"]
    assert (result.returncode, wrong["sources"][0]) == (1, "<lossy & co>")
    assert "<lossy & co>" in ElementTree.parse(rlxc.folder / "junit.xml").find("testcase/failure").text

    assert "matmul" not in (rlxc.folder / wrong["graph"]).read_text()
    again = rlxc.call("check", wrong["graph"], "--inputs", wrong["inputs"], "--json")
    assert json.loads(again.stdout)["wrong_kernel"]["detail"] == wrong["detail"]


def test_no_kernel_of_a_quantized_decoder_is_blamed_for_a_wrong_expectation(rlxc):
    make_model("qwen3", hidden_size=64, intermediate_size=96).save_pretrained(rlxc.folder / "model")
    np.savez(rlxc.folder / "expected.npz", logits=np.zeros(1))
    for tokens in 1, 5:
        arguments = "check", "model", "--quantize", "q4_0", *rlxc.feed({"input_ids": [range(tokens)]})
        assert rlxc.json(*arguments)["ok"]
        assert "no one kernel is wrong" in rlxc.call(*arguments, "--expect", "expected.npz").stderr
