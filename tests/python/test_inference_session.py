"""Each script runs twice, with `ort` standing for ONNX Runtime and then for rlxc."""

import collections

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
import rlxc
from harness import assert_close, normal, parse


def two_outputs():
    model = parse("g (float[n, ?] x, int64[n] k) => (float[n, ?] y, int64[n] z) { y = Relu(x) z = Neg(k) }")
    model.producer_name, model.model_version, model.doc_string = "tests", 300, "é"
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    return model.SerializeToString()


def describe(ort):
    session = ort.InferenceSession(two_outputs(), providers=["CPUExecutionProvider"])
    fields = ("producer_name", "domain", "version", "description", "graph_name", "custom_metadata_map")
    return (
        [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()],
        [getattr(session.get_modelmeta(), field) for field in fields],
        (session.get_providers(), session.get_provider_options(), session.get_overridable_initializers()),
        (ort.get_device(), "CPUExecutionProvider" in ort.get_available_providers()),
    )


def call(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("n", 2)
    session = ort.InferenceSession(two_outputs(), sess_options=options)
    assert session.get_inputs()[1].shape == [2]
    feeds = {"x": normal(3, 2).T, "k": [1, 2]}
    return [
        *session.run(None, feeds),
        *session.run(["z", "y"], feeds, ort.RunOptions()),
        *session.run(output_names=["z"], input_feed=feeds),
        *session.run([], feeds),
    ]


def embed(ort, path):
    session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    ids = np.random.default_rng(0).integers(1000, 20000, (3, 17))
    encoded = {"input_ids": ids, "attention_mask": (ids % 7 > 0).astype(np.int64), "token_type_ids": ids * 0}
    (tokens,) = session.run(None, {port.name: encoded[port.name] for port in session.get_inputs()})
    shapes = [port.shape for port in session.get_inputs() + session.get_outputs()]
    return shapes, (tokens * encoded["attention_mask"][..., None]).sum(1)


def test_a_session_describes_itself_alike():
    assert describe(rlxc) == describe(onnxruntime)


def test_calls_give_the_same():
    for got, want in zip(call(rlxc), call(onnxruntime), strict=True):
        assert_close(got, want, 0)


def test_sentence_embeddings():
    try:
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"MiniLM did not download: {error}")
    (shapes, got), (expected_shapes, want) = embed(rlxc, path), embed(onnxruntime, path)
    assert shapes == expected_shapes
    assert_close(got, want)


def test_a_missing_provider_warns_and_the_next_serves():
    with pytest.warns(RuntimeWarning, match="CUDAExecutionProvider"):
        session = rlxc.InferenceSession(two_outputs(), None, [("CUDAExecutionProvider", {"device_id": 1})])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_feeds_may_be_any_mapping_and_outputs_must_exist():
    session, feeds = rlxc.InferenceSession(two_outputs()), collections.UserDict(x=normal(1, 1), k=[3])
    assert session.run(["z"], feeds) == [-3]
    with pytest.raises(rlxc.InputError, match="'y', 'z'"):
        session.run(["w"], feeds)
