"""rlxc.compile, rlxc.load and Model.run, on the host."""

import gc
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
import rlxc
import torch
from harness import DIGITS, ROOT, assert_close, normal, parse

WEIGHT = normal(6, 4)


def dense(weight=WEIGHT):
    return parse("g (float[n, 6] x) => (float[n, 4] y) { p = MatMul(x, w) y = Add(p, b) }", w=weight, b=weight[0])


def expected(x):
    return x @ WEIGHT + WEIGHT[0]


@pytest.fixture(scope="module")
def model():
    return rlxc.compile(dense())


def test_a_path_bytes_and_a_proto_compile_alike_and_save(tmp_path):
    onnx.save(dense(), tmp_path / "m.onnx")
    x = normal(3, 6)
    for source in (tmp_path / "m.onnx", str(tmp_path / "m.onnx"), dense().SerializeToString(), dense()):
        model = rlxc.compile(source, target="cpu")
        model.save(tmp_path / "m.rlxp")
        rlxc.load(tmp_path / "m.rlxp").save(tmp_path / "copy.rlxp")
        for each in (model, rlxc.load(tmp_path / "m.rlxp"), rlxc.compile(tmp_path / "copy.rlxp")):
            assert_close(each.run({"x": x})["y"], expected(x))


def test_a_model_describes_itself(model):
    assert model.target == "cpu"
    assert model.inputs == [rlxc.Port("x", np.dtype("f4"), ("n", 6))]
    assert model.outputs == [rlxc.Port("y", np.dtype("f4"), ("n", 4))]
    assert rlxc.compile(dense(), dims={"n": 2}).outputs[0].shape == (2, 4)
    assert [(device.target, device.index, device.software) for device in rlxc.devices()] == [("cpu", 0, False)]


def test_a_model_outlives_changes_to_its_file(tmp_path):
    onnx.save(dense(), tmp_path / "m.onnx")
    model = rlxc.compile(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(b"")
    assert_close(model.run({"x": normal(3, 6)})["y"], expected(normal(3, 6)))
    with pytest.raises(rlxc.ModelError, match="has changed"):
        model.save(tmp_path / "m.rlxp")


def test_results_are_the_callers_own():
    model = rlxc.compile(parse("g (float[n] x) => (float[n] y, float[n] z) { y = Neg(x) z = Identity(x) }"))
    x = normal(5)
    first = model.run({"x": x})
    first["z"] += 1
    model.run({"x": x * 2})
    del model
    gc.collect()
    np.testing.assert_array_equal([x, first["y"], first["z"]], [normal(5), -x, x + 1])


@pytest.mark.parametrize(
    "x",
    [
        normal(6, 5).T,
        normal(9, 12)[::-2, ::2],
        np.broadcast_to(normal(6), (3, 6)),
        normal(0, 6),
        np.frombuffer(b"\0" + normal(2, 6).tobytes(), "f4", offset=1).reshape(2, 6),
        pickle.loads(pickle.dumps(normal(2, 6))),
        normal(2, 6).tolist(),
        torch.tensor(normal(6, 5)).T,
        torch.tensor(normal(4, 9), requires_grad=True)[1:, 2:8],
    ],
)
def test_tensors_may_have_any_layout(model, x):
    dense_x = np.array(x.detach().numpy() if torch.is_tensor(x) else x, "f4")
    assert_close(model.run({"x": x})["y"], expected(dense_x))


@pytest.mark.parametrize("name", ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float64"])
def test_every_kind_of_element_goes_in_and_out(name):
    dtype, spelled = np.dtype(getattr(ml_dtypes, name, name)), name.replace("float64", "double")
    model = rlxc.compile(parse(f"g ({spelled}[a, b] x) => ({spelled}[b, a] y) {{ y = Transpose(x) }}"))
    x = np.arange(6).reshape(2, 3)
    for given in (x.astype(dtype), torch.tensor(x).to(getattr(torch, name))):
        assert_close(model.run({"x": given})["y"], x.T.astype(dtype), 0)
        assert_close(model.run({"x": given.T})["y"], x.astype(dtype), 0)


def test_a_scalar_may_be_a_number():
    model = rlxc.compile(parse("g (float x) => (float y) { y = Neg(x) }"))
    assert [model.run({"x": x})["y"] for x in (2, 2.0, np.float32(2), torch.tensor(2.0))] == [-2] * 4


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "'x' is missing"),
        ({"x": normal(2, 6), 3: None}, "no input '3'"),
        ({"\udcff": normal(2, 6)}, "no input"),
        ({"x": normal(2, 5)}, "make the extent of axis 1 be 6"),
        ({"x": np.zeros((2, 6))}, "convert it to f32"),
        ({"x": normal(2, 6).astype(">f4")}, "byte order"),
        ({"x": np.zeros((2, 6), object)}, "object, is not supported"),
        ({"x": torch.zeros(2, 6, dtype=torch.complex64)}, "is not supported"),
        ({"x": torch.zeros(2, 6).to_sparse()}, "cannot be read"),
        ({"x": [[1], [2, 3]]}, "cannot be read"),
        ({"x": None}, "not a tensor"),
        ([normal(2, 6)], "pass a dict"),
    ],
)
def test_bad_inputs_are_refused(model, inputs, message):
    with pytest.raises(rlxc.InputError, match=message) as caught:
        model.run(inputs)
    assert "\n  Fix: " in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert_close(model.run({"x": normal(1, 6)})["y"], expected(normal(1, 6)))


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("absent-\udcff.onnx", {}, rlxc.ModelError, "cannot open"),
        (b"", {}, rlxc.ModelError, ""),
        (dense().SerializeToString()[:50], {}, rlxc.ModelError, ""),
        (parse("g (float[2] x) => (float[2] y) { y = Det(x) }"), {}, rlxc.ModelError, "Det"),
        (dense(), {"dims": {"m": 1}}, rlxc.ModelError, "no input has an extent named 'm'"),
        (3, {}, rlxc.InputError, "a model cannot be 3"),
        ("a\0b", {}, rlxc.InputError, "a path"),
        (dense(), {"target": "tpu"}, rlxc.InputError, "not a target"),
        (dense(), {"threads": 0}, rlxc.InputError, "threads"),
        (dense(), {"precision": "f8"}, rlxc.InputError, "not a precision"),
        (dense(), {"dims": {"n": "1"}}, rlxc.InputError, "extent 'n' cannot be '1'"),
        (dense(), {"target": "cuda", "fallback": False}, rlxc.DeviceError, "no NVIDIA driver"),
        (ROOT / "tests/data/digits-v1.rlxp", {"dims": {"n": 1}}, rlxc.InputError, "compiled already"),
    ],
)
def test_bad_models_and_options_are_refused(source, options, error, message):
    with pytest.raises(error, match=f"(?s){message}.*Fix: ") as caught:
        rlxc.compile(source, **options)
    assert "fault in rlxc" not in str(caught.value)


def test_a_missing_gpu_warns_and_its_code_is_still_saved(tmp_path):
    with pytest.warns(RuntimeWarning, match="using the CPU"):
        model = rlxc.compile(dense(), "cuda")
    assert model.target == "cpu"
    model.save(tmp_path / "m.rlxp")
    package = rlxc.Package(tmp_path / "m.rlxp")
    assert b".entry" in package.sidecars["rlxc.executable.cuda.sm_75"]
    weight = package.tensors["w"]
    assert "absent" not in package.tensors and package.tensors.get("absent") is None
    del package
    gc.collect()
    assert_close(weight, WEIGHT, 0)
    assert not weight.flags.writeable


def test_what_is_no_package_is_refused():
    for read in (rlxc.load, rlxc.Package):
        with pytest.raises(rlxc.ModelError, match="Fix: "):
            read(DIGITS / "digits.onnx")


def test_saving_is_refused_once_the_external_weights_have_changed(tmp_path):
    onnx.save(dense(), tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    model = rlxc.compile(tmp_path / "m.onnx", "cpu")
    (tmp_path / "data").write_bytes(bytes((tmp_path / "data").stat().st_size))
    with pytest.raises(rlxc.ModelError, match="data' has changed"):
        model.save(tmp_path / "m.rlxp")


def test_outputs_are_written_where_the_caller_says():
    text = "g (float[n, n] x) => (float[n, n] y, float[n, n] z) { y = Transpose(x) z = Neg(x) }"
    model, x = rlxc.compile(parse(text), "cpu"), normal(40, 40)
    memory = np.zeros((3, 40, 40), "f4")
    y = memory[1]
    assert model.run({"x": x}, out={"y": y})["y"] is y
    assert np.array_equal(memory, [0 * x, x.T, 0 * x])
    assert np.array_equal(model.run({"x": y}, out={"y": y})["z"], -x.T)
    assert np.array_equal(y, x)
    for out, message in [
        ({"y": y.T}, "not contiguous"),
        ({"y": np.broadcast_to(y, y.shape)}, "cannot be written"),
        ({"y": y.astype("f8")}, "of f64, not f32"),
        ({"y": y[1:]}, "its buffer has 6240"),
        ({"y": memory}, r"has the shape \[3, 40, 40\]"),
        ({"y": y.tolist()}, "not a tensor"),
        ({"w": y}, "y, z"),
    ]:
        with pytest.raises(rlxc.InputError, match=message):
            model.run({"x": x}, out=out)


def test_a_result_keeps_its_memory_until_it_is_dropped():
    model = rlxc.compile(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), "cpu")
    kept = [model.run({"x": np.full(5000, i, "f4")})["y"][10:] for i in range(6)]
    assert [set(y) for y in kept] == [{-i} for i in range(6)]
    address = kept.pop().ctypes.data
    assert model.run({"x": normal(5000)})["y"][10:].ctypes.data == address


@pytest.mark.parametrize("name", ["int32", "int64"])
def test_a_bad_index_is_found_anywhere_in_a_long_input(name):
    text = f"g (float[m] x, {name}[n] i) => (float[] y) {{ y = Gather(x, i) }}"
    model, x = rlxc.compile(parse(text), "cpu"), np.arange(5, dtype=np.float32)
    good = (np.arange(100) % 10 - 5).astype(name)
    np.testing.assert_array_equal(model.run({"x": x, "i": good})["y"], x[good])
    for place in (0, 31, 32, 95, 99):
        for bad in (5, -6, np.iinfo(name).min, np.iinfo(name).max):
            with pytest.raises(rlxc.InputError, match=str(bad)):
                model.run({"x": x, "i": np.where(np.arange(100) == place, bad, good).astype(name)})
