"""What ONNX's node tests leave out: symbolic shapes, old opsets, functions, external data and bad files."""

import random

import numpy as np
import onnx
import pytest
from harness import DIGITS, assert_close, normal, parse


def ints(*values):
    return np.array(values, np.int64)


def test_shape_arithmetic_vanishes(rlxc):
    model = parse(
        """g (float[batch, seq, 6] x) => (float[] y, float[] z) {
            shape = Shape(x)
            batch = Gather(shape, first)
            flat = Reshape(x, rows)
            count = Shape<end = 1>(flat)
            seq = Div(count, batch)
            target = Concat<axis = 0>(batch, seq, heads)
            wanted = Equal(target, minus_one)
            full = Where(wanted, one, target)
            y = Reshape(flat, full)
            length = Cast<to = 1>(seq)
            z = Div(y, length)
        }""",
        first=ints(0),
        rows=ints(-1, 6),
        heads=ints(2, 3),
        minus_one=ints(-1),
        one=ints(1),
    )
    path = rlxc.save(model)
    graph = rlxc(path, "--emit=graph")
    assert "f32[batch, seq, 2, 3]" in graph
    assert not any(word in graph for word in ("concat", "gather", "select", "require"))
    rlxc(path, "-o", "model.rlxp")
    for shape in [(1, 1, 6), (3, 37, 6)]:
        rlxc.check_against_peer(path, {"x": normal(*shape)}, "model.rlxp")


def test_an_extent_that_must_be_one_broadcasts(rlxc):
    text = """g (float[a, 2] x, float[1, 2] y, float[b, 2] z) => (float[] both, float[] sum) {
        both = Concat<axis = 1>(x, y)  sum = Add(x, z) }"""
    rlxc.check_against_peer(rlxc.save(parse(text)), {"x": normal(1, 2), "y": normal(1, 2), "z": normal(3, 2)})


def test_extents_that_must_be_equal_become_one_symbol(rlxc):
    text = "g (float[a, ?] x, float[b, 4] y, float[c, 1] z) => (float[] sum) { sum = Sum(x, y, z) }"
    path = rlxc.save(parse(text))
    assert rlxc(path, "--emit=graph").count("shape=[a, ") == 3
    assert rlxc(path, "--emit=graph", "--dim", "c=1..9").count("shape=[c, ") == 3
    feeds = {"x": normal(3, 4), "y": normal(3, 4), "z": normal(3, 1)}
    rlxc.check_against_peer(path, feeds)
    assert "expects f32[a, 4] with a = 3" in rlxc.fails("run", path, *rlxc.feed(feeds | {"y": normal(2, 4)}))


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [(0, 2**63 - 1, 1), (-1, -(2**63), -1), (-1, 2**63 - 1, 1), (1, -1, 2), (-3, 100, 1), (5, 2, 1), (4, 0, -3)],
)
def test_slice_of_a_symbolic_axis_is_clamped(rlxc, start, end, step):
    text = "g (float[n] x) => (float[] y) { y = Slice(x, start, end, axis, step) }"
    path = rlxc.save(parse(text, start=ints(start), end=ints(end), axis=ints(0), step=ints(step)))
    for n in (1, 2, 9):
        assert rlxc.run(path, {"x": normal(n)})[0].tolist() == normal(n)[start:end:step].tolist()


@pytest.mark.parametrize(
    "node",
    [
        "Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)",
        'Conv<strides = [2, 3], auto_pad = "SAME_LOWER">(x, w)',
        "Conv<group = 4, pads = [1, 0, 0, 1], dilations = [2, 1]>(x, d)",
        "MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)",
        "AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 1, 1, 0]>(x)",
        "InstanceNormalization(x, c, c)",
        "BatchNormalization(x, c, c, c, v)",
    ],
)
def test_images_of_any_size(rlxc, node):
    weights = {"w": normal(5, 4, 3, 3), "d": normal(4, 1, 3, 3), "c": normal(4), "v": normal(4) ** 2}
    path = rlxc.save(parse(f"g (float[n, 4, h, w] x) => (float[] y) {{ y = {node} }}", **weights))
    for shape in [(1, 4, 6, 7), (2, 4, 13, 10)]:
        rlxc.check_against_peer(path, {"x": normal(*shape)})


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (11, "Softmax(x)"),
        (13, "Softmax(x)"),
        (7, "Clip<min = -0.5>(x)"),
        (7, "Slice<starts = [1], ends = [-1], axes = [2]>(x)"),
        (7, "Pad<pads = [0, 1, 0, 0, 0, 2], value = 3.0>(x)"),
        (7, "Unsqueeze<axes = [0, 4]>(x)"),
        (11, "ReduceSum<axes = [-1], keepdims = 0>(x)"),
    ],
)
def test_the_opset_decides_the_meaning(rlxc, opset, node):
    path = rlxc.save(parse(f"g (float[n, 3, 4] x) => (float[] y) {{ y = {node} }}", opset))
    rlxc.check_against_peer(path, {"x": normal(2, 3, 4)})


def test_local_functions_take_attributes_and_defaults(rlxc):
    model = parse(
        """g (float[n] x) => (float[n] y) { a = local.Twice<slope = 0.5>(x)  y = local.Leak(a) }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.1> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice <slope> (x) => (y) { a = local.Leak<slope: float = @slope>(x)  y = Add(a, a) }"""
    )
    assert_close(rlxc.run(rlxc.save(model), {"x": np.float32([-1, 2])})[0], np.float32([-0.1, 4]))


def test_a_recursive_function_is_refused(rlxc):
    text = """g (float[1] x) => (float[1] y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }"""
    assert "nest more than 64 deep" in rlxc.fails("run", rlxc.save(parse(text)))


def test_external_data_lies_beside_the_link(rlxc, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "modèle 1").mkdir()
    model = parse("g (float[2, 40] x) => (float[] y) { y = MatMul(x, w) }", w=normal(40, 30))
    onnx.save(model, blobs / "a", save_as_external_data=True, location="weights.bin")
    (blobs / "weights.bin").rename(blobs / "b")
    (path := snapshot / "model.onnx").symlink_to("../blobs/a")
    assert "weights.bin" in rlxc.fails("run", path)

    (snapshot / "weights.bin").symlink_to("../blobs/b")
    assert_close(rlxc.run(path, {"x": normal(2, 40)})[0], normal(2, 40) @ normal(40, 30))
    assert "part of the model" in rlxc.fails(path, "-o", blobs / "b")
    (blobs / "b").write_bytes(bytes(100))
    assert "tensor 'w'" in rlxc.fails("run", path)

    for location in ["../blobs/b", str(blobs / "b")]:
        model.graph.initializer[0].external_data[0].value = location
        (snapshot / "escape.onnx").write_bytes(model.SerializeToString())
        assert "not inside the model's folder" in rlxc.fails("run", snapshot / "escape.onnx")


def test_unsupported_operators_are_all_listed(rlxc):
    text = "g (float[3] x) => (float[] y) { [one] a = Adam(x) [two] b = Adam(a) [three] y = local.Mystery(b) }"
    message = rlxc.fails(rlxc.save(parse(text)), "-o", "out.rlxp")
    assert "Adam (it is for training): 'one', 'two'" in message
    assert "local.Mystery: 'three'" in message
    assert not (rlxc.folder / "out.rlxp").exists()


@pytest.mark.parametrize(
    ("node", "opset", "cause"),
    [
        ("Conv(x, w, b)", 18, "Conv node 'n': its bias is [3], but it has 4 output channels"),
        ("Conv<colour = 1>(x, w)", 18, "attribute 'colour'"),
        ("Conv<strides = [0, 1]>(x, w)", 18, "positive kernel size, stride"),
        ("MatMul(x, b)", 18, "the inner extents"),
        ("Squeeze(x, x)", 18, "only known when the model runs"),
        ("Relu(absent)", 18, "'absent' is used before"),
        ("Relu(x)", 6, "opset 6"),
        ("Relu(x)", 99, "opset 99"),
    ],
)
def test_a_bad_node_is_named(rlxc, node, opset, cause):
    text = f"g (float[1, 2, 5, 5] x) => (float[] y) {{ [n] y = {node} }}"
    assert cause in rlxc.fails("run", rlxc.save(parse(text, opset, w=normal(4, 2, 3, 3), b=normal(3))))


def test_positions_beyond_their_table_are_an_error(rlxc):
    text = """g (float[seq] x) => (float[] y) {
        n = Size(x)  positions = Range(zero, n, one)  [embed] y = Gather(table, positions) }"""
    path = rlxc.save(parse(text, zero=np.int64(0), one=np.int64(1), table=normal(8, 2)))
    rlxc.check_against_peer(path, {"x": normal(8)})
    assert "'embed'" in rlxc.fails("run", path, *rlxc.feed({"x": normal(9)}))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
        ((DIGITS / "digits.onnx").read_bytes()[:9000], "cut short"),
    ],
    ids=["empty", "lfs", "html", "cut"],
)
def test_a_file_that_is_no_model_is_called_what_it_is(rlxc, contents, cause):
    (rlxc.folder / "model.onnx").write_bytes(contents)
    assert cause in rlxc.fails("run", "model.onnx")


def test_an_altered_model_never_crashes_the_compiler(rlxc):
    original, generator = (DIGITS / "digits.onnx").read_bytes(), random.Random(0)
    for _ in range(150):
        altered = bytearray(original)
        altered[generator.randrange(-200, 1300)] = generator.choice([0, 1, 2, 3, 7, 127, 255])
        (rlxc.folder / "model.onnx").write_bytes(altered)
        result = rlxc.call("model.onnx", "--emit=plan")
        assert result.returncode == 0 or (result.returncode == 1 and "fault in rlxc" not in result.stderr)
