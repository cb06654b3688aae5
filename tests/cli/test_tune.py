"""`rlxc tune`, and the records that it keeps."""

import json
import signal
import subprocess

import pytest
from harness import ROOT, normal, parse

MODEL = parse(
    "g (float[n, 40] x) => (float[] y) { product = MatMul(x, w)  y = Relu(product) }",
    w=normal(40, 24),
)
STORED = ROOT / "tests/data/tuning-v1.json"


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_every_candidate_is_right_and_the_records_compile(rlxc, target):
    options = *rlxc.use(target), "--tuning", "records.json"
    report = rlxc.json("tune", rlxc.save(MODEL), *rlxc.feed({"x": normal(33, 40)}), "--budget", 250, *options)
    assert (report["target"], report["dropped"], report["tuning"]) == (target, 0, "records.json")
    assert report["complete"]  # So none is untried, and a wrong one would have been dropped.
    assert report["candidates"] >= 3
    assert json.loads((rlxc.folder / "records.json").read_text())["rlxc_tuning"] == 1
    for rows in 1, 50:
        rlxc.check_against_peer(rlxc.folder / "model.onnx", {"x": normal(rows, 40)}, options=options)


def test_the_tiles_and_rings_of_a_fused_product_of_one_row_are_searched(rlxc):
    text = """g (float[1, 272] x) => (float[] y) {
        a = MatMul(x, gate)  b = MatMul(x, up)  s = Sigmoid(a)  y = Mul(s, b)
    }"""
    model = rlxc.save(parse(text, gate=normal(272, 72) / 16, up=normal(72, 272).T.copy()))
    report = rlxc.json("tune", model, "--budget", 250, *rlxc.use("cuda"), "--tuning", "records.json")
    assert (report["complete"], report["dropped"]) == (True, 0)
    assert report["candidates"] >= 6


def test_records_of_version_1_change_the_code_and_miss_the_cache(rlxc):
    command = rlxc.save(MODEL), "--target=cpu", "--arch=x86-64-v2", "-o", "model.rlxp"
    assert [rlxc.json(*command)["cache"] for _ in range(2)] == ["miss", "hit"]
    plain = (rlxc.folder / "model.rlxp").read_bytes()
    (rlxc.folder / "cache/tuning.json").write_bytes(b"\xef\xbb\xbf" + STORED.read_bytes())
    assert rlxc.json(*command)["cache"] == "miss"
    assert (rlxc.folder / "model.rlxp").read_bytes() != plain
    rlxc.check_against_peer(rlxc.folder / "model.onnx", {"x": normal(9, 40)}, "model.rlxp")
    rlxc("cache", "clear")
    assert (rlxc.folder / "cache/tuning.json").exists()


def test_a_search_that_dies_while_it_writes_leaves_the_old_records(rlxc):
    """A limit on the size of files kills it half way through the new ones."""
    path, old = rlxc.folder / "records.json", STORED.read_bytes()
    path.write_bytes(old)
    command = [ROOT / "build/bin/rlxc", "tune", rlxc.save(MODEL), "--target=cpu", "--no-cache", "--tuning", path]
    result = subprocess.run(["prlimit", f"--fsize={len(old) // 2}", "--core=0", *command], capture_output=True)
    assert result.returncode == -signal.SIGXFSZ
    assert path.read_bytes() == old


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"rlxc_tuning": 2, "records": []}', "have version 2"),
        ('{"rlxc_tuning": 1, "records": [{"target": "cpu"}]}', "does not hold tuning records"),
        ('{"rlxc_tuning": 1, "reco', "records.json"),
    ],
)
def test_records_that_cannot_be_read_are_left_alone(rlxc, text, message):
    (rlxc.folder / "records.json").write_text(text)
    assert message in rlxc.fails("tune", rlxc.save(MODEL), "--target=cpu", "--tuning", "records.json")
    assert (rlxc.folder / "records.json").read_text() == text


def test_there_must_be_somewhere_to_keep_the_records(rlxc):
    assert "--tuning" in rlxc.fails("tune", rlxc.save(MODEL), "--target=cpu", "--no-cache")
    rlxc.fails("tune", "model.onnx", "--budget=0", status=2)
