"""Each script runs twice, with `ort` standing for ONNX Runtime and then for rlxc."""

import collections
import subprocess
import sys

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


def merged_decoder():
    """As optimum merges two decoders: the first step makes `keys`, and is given an empty placeholder for them."""
    return parse("""g (float[b, n] mask, float[b, n, 4] hidden, float[b, n, 4] keys, float[b, p] past, float[b, s] x,
                       bool[1] later) => (float[b, 4] y, float[b, "p + s"] present) {
        last = Constant<value_ints = [2]>()
        rows = Constant<value_ints = [1]>()
        weights = Unsqueeze(mask, last)
        terms, present = If(later) <
            then_branch = t () => (a, c) { a = Mul(keys, weights) c = Concat<axis = 1>(past, x) },
            else_branch = e () => (a, c) { a = Mul(hidden, weights) c = Identity(x) }>
        y = ReduceSum<keepdims = 0>(terms, rows) }""").SerializeToString()


def step_feeds(later, hidden=3, keys=3):
    arrays = {"mask": (2, 3), "hidden": (2, hidden, 4), "keys": (2, keys, 4), "past": (2, 5 * later), "x": (2, 1)}
    return {name: normal(*shape) for name, shape in arrays.items()} | {"later": np.array([later])}


def test_an_input_is_held_to_its_extents_only_in_the_branch_that_reads_it():
    ours, theirs = rlxc.InferenceSession(merged_decoder()), onnxruntime.InferenceSession(merged_decoder())
    for feeds in (step_feeds(False, keys=0), step_feeds(True, hidden=7), step_feeds(True)):
        for got, want in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True):
            assert_close(got, want)
    for feeds, name in ((step_feeds(True, keys=4), "keys"), (step_feeds(False, hidden=0), "hidden")):
        with pytest.raises(rlxc.InputError, match=f"axis 1 of input '{name}'"):
            ours.run(None, feeds)


def test_extents_keep_their_declared_names():
    def shapes(ort):
        session = ort.InferenceSession(merged_decoder())
        return [port.shape for port in session.get_inputs() + session.get_outputs()]

    assert shapes(rlxc) == shapes(onnxruntime)


def bind(ort):
    session, x, k = ort.InferenceSession(two_outputs()), normal(2, 3), np.array([4, 5])
    binding, y = ort.IOBinding(session), np.zeros((2, 3), np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("k", k)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x *= 2  # It is read when the model runs.
    session.run_with_iobinding(binding)
    seen = [y.copy(), *binding.copy_outputs_to_cpu()]
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data

    value, z = ort.OrtValue.ortvalue_from_numpy(x), ort.OrtValue.ortvalue_from_shape_and_type([2], np.int64)
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("z", z)
    binding.bind_output("y")
    value.update_inplace(-x)
    session.run_with_iobinding(binding)
    seen += [z.numpy(), binding.get_outputs()[1].numpy()]
    (result,) = session.run_with_ort_values(["y"], {"x": value, "k": z})
    facts = result.shape(), result.data_type(), result.element_type(), result.device_name(), result.is_tensor()
    return [*seen, result.numpy(), *session.run(["z"], {"x": value, "k": z})], facts


def test_bindings_give_the_same():
    (ours, facts), (theirs, expected_facts) = bind(rlxc), bind(onnxruntime)
    assert facts == expected_facts
    for got, want in zip(ours, theirs, strict=True):
        assert_close(got, want, 0)


def test_a_wrong_binding_is_refused():
    session = rlxc.InferenceSession(two_outputs())
    binding = session.io_binding()
    for wrong_call, message in (
        (lambda: session.run_with_iobinding(binding), "no output is bound"),
        (lambda: rlxc.InferenceSession(two_outputs()).run_with_iobinding(binding), "not one of this session's"),
        (lambda: binding.bind_output("w"), "'y', 'z'"),
        (lambda: binding.bind_input("x", "cpu", 0, np.float32, [2, 3], 0), "buffer_ptr"),
        (lambda: binding.bind_input("x", "npu", 0, np.float32, [2, 3], 8), "device_type"),
        (lambda: binding.bind_input("x", "cpu", 0, 8, [2, 3], 8), "element_type"),
        (binding.get_outputs, "no outputs yet"),
    ):
        with pytest.raises(rlxc.InputError, match=message):
            wrong_call()


LIBRARY = """
import onnxruntime
from onnxruntime import InferenceSession, IOBinding, SessionOptions

OPTIONS = SessionOptions()

def sessions(path):
    OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    providers = onnxruntime.get_available_providers()[-1:]
    for session in (InferenceSession(path, OPTIONS, providers), onnxruntime.InferenceSession(path)):
        assert session._model_path == path
        binding = IOBinding(session)
        binding.bind_cpu_input("k", __import__("numpy").array([1, 2]))
        binding.bind_output("z")
        session.run_with_iobinding(binding)
        print(type(session).__module__.split(".")[0], *binding.copy_outputs_to_cpu())
"""
REPLACEMENTS = {
    "before": "rlxc.replace_onnxruntime(); import library",
    "after": "import library; rlxc.replace_onnxruntime(); rlxc.replace_onnxruntime()",
    "absent": """import numpy; sys.path[:] = [path for path in sys.path if 'site-packages' not in path]
rlxc.replace_onnxruntime(); import library; assert not hasattr(library.onnxruntime, 'capi')""",
}


@pytest.mark.parametrize("order", REPLACEMENTS)
def test_a_library_gets_the_replacement(order, tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    onnx.save(parse("g (int64[n] k) => (int64[n] z) { z = Neg(k) }"), tmp_path / "model.onnx")
    script = f"import sys, rlxc\n{REPLACEMENTS[order]}\nlibrary.sessions('model.onnx')"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["rlxc [-1 -2]"] * 2, done.stderr


def test_copies_between_devices_change_nothing():
    model = parse("g (float[n] x) => (float[n] y) { a = MemcpyFromHost(x) b = Neg(a) y = MemcpyToHost(b) }")
    assert_close(rlxc.InferenceSession(model.SerializeToString()).run(None, {"x": normal(3)})[0], -normal(3), 0)
