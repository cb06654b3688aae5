import json
import struct

import numpy as np
import onnx
import pytest
from harness import DIGITS, assert_close, normal, parse

MODEL = DIGITS / "digits.onnx"
IMAGES = np.load(DIGITS / "images.npy")
LABELS = [int(label) for label in (DIGITS / "labels.txt").read_text().split()]
SHARED_KEYS = {"target", "cache", "compile_ms", "dispatches", "launches", "arena_bytes"}


def test_a_package_classifies_digits(rlxc):
    assert rlxc.json("--target=cpu", MODEL, "-o", "digits.rlxp").keys() >= SHARED_KEYS
    assert rlxc.run("digits.rlxp", {"images": IMAGES})[0].tolist() == LABELS
    rlxc.check_against_peer(MODEL, {"images": IMAGES[:1]}, "digits.rlxp")
    printed = rlxc("run", "digits.rlxp", "--input", f"images={DIGITS / 'images.npy'}")
    assert printed.startswith("digit: i64[16] " + " ".join(map(str, LABELS)))


def test_a_package_for_several_targets_holds_its_weights_once(rlxc):
    rlxc(MODEL, "--target=cuda,vulkan,cpu", "--arch=sm_80,portable,x86-64-v2", "-o", "all.rlxp")
    package, model = rlxc.json("inspect", "all.rlxp"), rlxc.json("inspect", MODEL)
    assert sorted(executable["target"] for executable in package["executables"]) == ["cpu", "cuda", "vulkan"]
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(MODEL).graph.initializer]
    assert package["stored_bytes"] == sum(array.nbytes for array in weights)
    assert model["inputs"] == package["executables"][0]["inputs"]


def test_a_package_is_a_reproducible_flat_container(rlxc):
    for name in ("a.rlxp", "b.rlxp"):
        rlxc(MODEL, "-o", name)
    data = (rlxc.folder / "a.rlxp").read_bytes()
    assert data == (rlxc.folder / "b.rlxp").read_bytes()
    magic, version, flags, length = struct.unpack("<8sIIQ", data[:24])
    assert (magic, version, flags, (24 + length) % 4096) == (b"RLXPFLAT", 2, 0, 0)
    contents = json.loads(data[24 : 24 + length])
    manifest = contents["manifest"]
    assert (manifest["format"], manifest["format_version"], manifest["graph"]["encoding"]) == ("rlxp", 1, "none")
    ids = [row["id"] for row in contents["sidecars"]]
    assert ids == [row["id"] for row in manifest["sidecars"]]
    assert len(ids) == 5
    assert all(name.startswith("rlxc.") for name in ids)


def test_the_passes_end_in_the_graph_and_its_groups(rlxc):
    stages = [stage.partition("\n") for stage in ("\n" + rlxc(MODEL, "--emit=passes")).split("\n# ")[1:]]
    passes = [
        "recognize",
        "propagate-nans",
        "sink-transposes",
        "byte-products",
        "merge-projections",
        "swap-products",
        "follow-layouts",
        "winograd",
        "prepare",
        "sink-transposes",
        "sink-into-branches",
    ]
    assert [title for title, _, _ in stages] == ["source", *(f"after {name}" for name in passes), "groups"]
    *graphs, groups = (text for _, _, text in stages)
    assert ["= pack " in text for text in graphs] == [False] * 9 + [True] * 3
    operations = [
        [line.partition(" : ")[0] for line in text.splitlines()] for text in (graphs[-1], rlxc(MODEL, "--emit=graph"))
    ]
    assert operations[0] == operations[1]
    assert any(line.startswith("main: ") and " conv, " in line and "; anchor %" in line for line in groups.splitlines())


def test_each_stage_can_be_printed(rlxc):
    assert "main:\n" in rlxc(MODEL, "--emit=plan")
    assert "workgroup [1, 1, 1]" in rlxc(MODEL, "--emit=kernels")
    assert "vfmadd" in rlxc(MODEL, "--emit=source", "--arch=x86-64-v3")
    assert "zmm" in rlxc(MODEL, "--emit=source", "--arch=x86-64-v4")
    rlxc(MODEL, "--emit=source", "--arch=aarch64", "-o", "source")
    assert any("fmla" in path.read_text() for path in (rlxc.folder / "source").glob("*.s"))
    rlxc(MODEL, "--emit=graph", "-o", "digits.txt")
    assert rlxc.run("digits.txt", {"images": IMAGES})[0].tolist() == LABELS


def test_help_lists_the_commands(rlxc):
    assert all(word in rlxc("--help") for word in ("run", "bench", "devices", "--emit", "Examples"))


def test_bench_reports_kernels_and_writes_a_trace(rlxc):
    report = rlxc.json("bench", MODEL, "--dim", "batch=3", "--runs", 4, "--threads", 1, "--trace", "trace.json")
    assert report.keys() >= SHARED_KEYS
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p95_ms"]
    assert sum(kernel["calls"] for kernel in report["kernels"]) == report["dispatches"]
    assert any(kernel["gflops"] > 0 and "/layers/layers.2/Conv" in kernel["sources"] for kernel in report["kernels"])
    assert len(json.loads((rlxc.folder / "trace.json").read_text())["traceEvents"]) == report["dispatches"]
    assert "GFLOP/s" in rlxc("bench", MODEL, "--runs", 1)


def test_bench_names_a_row_by_its_layers_and_shape(rlxc):
    model = parse(
        "g (float[n, 8] x) => (float[] y) { h = MatMul(x, a) y = MatMul(h, b) }", a=normal(8, 8), b=-normal(8, 8)
    )
    for number, node in enumerate(model.graph.node):
        node.name = f"block.{9 + number}.fc2"
    (row,) = rlxc.json("bench", rlxc.save(model), "--dim=n=3", "--runs=1")["kernels"]
    assert (row["layer"], row["shape"], row["calls"]) == ("block.*.fc2", "f32[3, 8]", 2)


def test_names_stay_text(rlxc):
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node[0].name = name = 'a"\n\x1b[0m} é'
    assert rlxc.json("bench", rlxc.save(model), "--runs", 1)["kernels"][0]["sources"] == [name]
    assert "\x1b" not in rlxc("bench", "model.onnx", "--runs", 1) + rlxc("model.onnx", "--emit=plan")


def test_dim_pins_and_bounds(rlxc):
    rlxc(MODEL, "--dim", "batch=2..4", "--arch=native", "-o", "bounded.rlxp")
    assert rlxc.run("bounded.rlxp", {"images": IMAGES[:4]})[0].tolist() == LABELS[:4]
    assert "batch in 2..4" in rlxc.fails("run", "bounded.rlxp", *rlxc.feed({"images": IMAGES}))
    assert "f32[5, 1, 8, 8]" in rlxc(MODEL, "--dim", "batch=5", "--emit=graph")
    assert "use --dim with batch" in rlxc.fails(MODEL, "--dim", "rows=5", "--emit=graph")


@pytest.mark.parametrize("stored", [np.asfortranarray, lambda array: array.astype(">f4")])
def test_inputs_as_numpy_saves_them(rlxc, stored):
    path = rlxc.save(parse("g (float[2, 3, 4] x) => (float[] y) { y = Neg(x) }"))
    np.savez_compressed(rlxc.folder / "é x.npz", x=stored(normal(2, 3, 4)))
    rlxc("run", path, "--inputs", "é x.npz", "-o", "outputs.npz")
    assert_close(rlxc.outputs()[0], -normal(2, 3, 4))


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({"pixels": IMAGES}, "its inputs are 'images' f32[batch, 1, 8, 8]"),
        ({"images": IMAGES.astype(float)}, "convert it to f32"),
        ({"images": IMAGES[0]}, "is f32[1, 8, 8], but the model expects f32[batch, 1, 8, 8]"),
        ({"images": np.array(["seven"])}, "not a plain number"),
    ],
)
def test_a_wrong_input_writes_nothing(rlxc, feeds, cause):
    assert cause in rlxc.fails("run", MODEL, *rlxc.feed(feeds), "-o", "outputs.npz")
    assert not (rlxc.folder / "outputs.npz").exists()


@pytest.mark.parametrize(
    "arguments", [["run"], [MODEL], ["run", MODEL, "--wrong"], [MODEL, "--target=tpu"], ["run", MODEL, "--dim", "n"]]
)
def test_a_bad_command_line_exits_2(rlxc, arguments):
    assert "--help" in rlxc.fails(*arguments, status=2)


def test_paths_that_cannot_be_used(rlxc):
    assert "cannot open 'absent.onnx'" in rlxc.fails("run", "absent.onnx")
    assert "cannot write" in rlxc.fails(MODEL, "--arch=native", "-o", "absent/out.rlxp")
    assert "cannot write" in rlxc.fails("run", MODEL, *rlxc.feed({"images": IMAGES}), "-o", "absent/out.npz")
    assert "not a whole .npz" in rlxc.fails("run", MODEL, "--inputs", DIGITS / "images.npy")


def test_a_missing_device_falls_back_unless_forbidden(rlxc):
    assert [device["target"] for device in rlxc.json("devices")["devices"] if device["available"]] == ["cpu"]
    arguments = ["run", MODEL, *rlxc.feed({"images": IMAGES}), "--target=cuda"]
    result = rlxc.call(*arguments, "--json")
    assert (json.loads(result.stdout)["target"], result.stderr.count("warning")) == ("cpu", 1)
    rlxc.fails(*arguments, "--no-fallback", status=3)


def test_a_text_that_is_too_long_is_told_its_limit(rlxc):
    """As in RoBERTa, the table of positions starts at 2."""
    text = """g (float[b, n] x, float[m] other) => (float[] y, float[] z) {
        n = Shape<start = 1>(x)
        end = Add(n, two)
        positions = Slice(table, two, end)
        y = Add(x, positions)
        fives = Reshape(other, rows)
        z = Neg(fives)
    }"""
    path = rlxc.save(parse(text, table=normal(514), two=np.array([2]), rows=np.array([-1, 5])))
    error = rlxc.fails("run", path, *rlxc.feed({"x": normal(3, 600), "other": normal(5)}))
    assert "n is 600, and may be at most 512" in error
    assert "at most" not in rlxc.fails("run", path, *rlxc.feed({"x": normal(3, 512), "other": normal(7)}))
    assert "at most 8" in rlxc.fails(
        "run", path, "--dim", "n=1..8", *rlxc.feed({"x": normal(3, 9), "other": normal(5)})
    )
