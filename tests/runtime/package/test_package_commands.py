import hashlib
import json
import shutil
import struct
import zipfile

import numpy as np
import pytest
from harness import DIGITS, ROOT

SAMPLES = ROOT.parent / "shared/fixtures/rlxp"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text()) if SAMPLES.exists() else {}
COMPILED = ROOT / "tests/data/digits-v1.rlxp"
IMAGES = {"images": np.load(DIGITS / "images.npy")}
MANIFEST = {
    "format": "rlxp",
    "format_version": 1,
    "compat_version": 1,
    "name": "made by the tests",
    "graph": {"path": "graph/mir.bin", "encoding": "none"},
}
ROW = {"name": "w", "shape": [2], "scheme": "f32", "layout": "row_major", "offset": 0, "length": 8}

needs_samples = pytest.mark.skipif(not EXPECTED, reason="the sample packages are absent")


def write_flat(path, tensors=(ROW,), data=bytes(8), manifest=MANIFEST, version=2, **more):
    toc = json.dumps({"manifest": manifest, "graph_offset": 0, "graph_length": 0, "tensors": tensors} | more).encode()
    head = struct.pack("<8sIIQ", b"RLXPFLAT", version, 0, len(toc)) + toc
    path.write_bytes(head + bytes(-len(head) % 64) + data)
    return path


def read_flat(path):
    data = path.read_bytes()
    end = 24 + struct.unpack_from("<Q", data, 16)[0]
    return json.loads(data[24:end]), data[end + -end % 64 :]


def members(*rows, **manifest):
    return {
        "rlx.json": json.dumps(MANIFEST | {"weights": {"index": "index"}} | manifest),
        "index": json.dumps({"tensors": rows}),
    }


def write_folder(path, files):
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(text)
    return path


def contents(path):
    if path.is_file():
        return path.read_bytes()
    return {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def extracted(rlxc, package, name):
    rlxc("extract", package, name, "-o", "entry.bin")
    return (rlxc.folder / "entry.bin").read_bytes()


def check_sample(rlxc, package, expected, storage=("tier", "codec")):
    found = rlxc.json("inspect", package)
    assert rlxc.json("verify", package)["ok"]
    assert (found["name"], found["placement"]) == (expected["name"], expected["placement"])
    assert found["graph"]["encoding"] == (expected["graph"] or {"encoding": "none"})["encoding"]
    for kind, keys in {
        "tensors": ("name", "shape", "scheme", "layout", "rank", "raw_length", *storage),
        "sidecars": ("id", "media_type", "tier", "codec"),
    }.items():
        for got, want in zip(found[kind], expected[kind], strict=True):
            assert [got[key] for key in keys] == [want[key] for key in keys]
            assert got["checksum"] in (want["xxh3"], None)
            assert hashlib.sha256(extracted(rlxc, package, want[keys[0]])).hexdigest() == want["sha256"]
    assert all(bool(row["checksum"]) == expected["checksums_stored"] for row in found["tensors"])


@needs_samples
@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_gives_its_hashes_before_and_after_every_container(rlxc, name):
    check_sample(rlxc, SAMPLES / name, EXPECTED[name])
    rlxc("convert", SAMPLES / name, "-o", "first.rlxp", "--toc=json")
    rlxc("convert", "first.rlxp", "-o", "a.zip")
    rlxc("convert", "a.zip", "-o", "b.rlxp", "--toc=bincode")
    rlxc("convert", "b.rlxp", "-o", "c")
    rlxc("convert", "c", "-o", "last.rlxp")
    check_sample(rlxc, "last.rlxp", EXPECTED[name])
    (first, first_data), (last, last_data) = read_flat(rlxc.folder / "first.rlxp"), read_flat(rlxc.folder / "last.rlxp")
    first.pop("warm_block_size", None)  # A hint that only a flat package has room for.
    assert (first, first_data) == (last, last_data)


@needs_samples
@pytest.mark.parametrize("name", ["mlp-hybrid-dir", "weights-only.rlxp"])
def test_a_sample_loses_nothing_through_the_tiers(rlxc, name):
    source = SAMPLES / name
    for tier, output in {"cold": "a.zip", "warm": "b.rlxp", "hot": "c"}.items():
        assert rlxc.json("tier", source, "-o", output, f"--{tier}", "")["tiers"][tier] == len(EXPECTED[name]["tensors"])
        source = output
    check_sample(rlxc, source, EXPECTED[name], storage=())
    if (SAMPLES / name).is_dir():
        for member in ("graph/mir.bin", "graph/io.json", "dist/placement.json"):
            assert contents(rlxc.folder / "c")[member] == contents(SAMPLES / name)[member]


@pytest.mark.parametrize("output", ["a.rlxp", "a.zip", "a"])
@pytest.mark.parametrize("tier", ["hot", "warm", "cold"])
def test_compiled_code_runs_from_any_container_and_tier(rlxc, output, tier):
    rlxc("tier", COMPILED, "-o", output, f"--{tier}", "")
    assert rlxc.json("verify", output)["unchecked"] == 0
    assert np.array_equal(rlxc.run(output, IMAGES)[0], rlxc.run(COMPILED, IMAGES)[0])
    first = contents(rlxc.folder / output)
    rlxc.environment["TZ"] = "JST-9"
    rlxc("tier", COMPILED, "-o", output, f"--{tier}", "")
    assert contents(rlxc.folder / output) == first
    assert not list(rlxc.folder.glob(f"{output}.*"))


def test_weights_at_odd_addresses_run(rlxc):
    toc, data = read_flat(COMPILED)
    for row in toc["tensors"] + toc["sidecars"]:
        row["offset"] += 1
    odd = write_flat(rlxc.folder / "odd.rlxp", data=b"?" + data, **toc)
    assert np.array_equal(rlxc.run(odd, IMAGES)[0], rlxc.run(COMPILED, IMAGES)[0])


def test_a_zip_is_standard_and_aligned(rlxc):
    rlxc(next(DIGITS.glob("*.onnx")), "--arch=native", "-o", "a.zip")
    data = contents(rlxc.folder / "a.zip")
    with zipfile.ZipFile(rlxc.folder / "a.zip") as archive:
        assert archive.testzip() is None
        for member in archive.infolist():
            start = member.header_offset + 30 + sum(struct.unpack_from("<HH", data, member.header_offset + 26))
            assert (member.compress_type, start % 256, member.date_time[0]) == (zipfile.ZIP_STORED, 0, 1980)


def test_inspect_says_what_a_model_takes_gives_and_needs(rlxc):
    found = rlxc.json("inspect", COMPILED)
    least, large = found["executables"][0], rlxc.json("inspect", COMPILED, "--dim", "batch=16")["executables"][0]
    assert least["inputs"] == [{"name": "images", "dtype": "f32", "shape": ["batch", 1, 8, 8]}]
    assert (least["target"], least["outputs"][0]["name"], least["dims"]) == ("cpu", "digit", {"batch": 1})
    assert least["peak_bytes"] == found["raw_bytes"] + least["arena_bytes"] < large["peak_bytes"]
    assert large["arena_bytes"] == rlxc.json("run", COMPILED, *rlxc.feed(IMAGES))["arena_bytes"]
    assert "images: f32[batch, 1, 8, 8]" in rlxc("inspect", COMPILED)
    assert "no symbolic extent 'rows'" in rlxc.fails("inspect", COMPILED, "--dim", "rows=2")


def test_the_first_tier_rule_that_fits_decides(rlxc):
    sizes = {"fc": 8, "fc.bias": 8, "blk.Expert.0": 8, "noise": 1 << 20, "zeros": 1 << 20}
    noise = np.random.default_rng(1).bytes(1 << 20)
    rows = [ROW | {"name": name, "scheme": "u8", "shape": [size], "length": size} for name, size in sizes.items()]
    rows[-1]["offset"] = len(noise)
    source = write_flat(rlxc.folder / "in.rlxp", rows, noise + bytes(1 << 20))

    def tiers(*rules):
        rlxc("tier", source, "-o", "out.rlxp", *rules)
        return " ".join(row["tier"] for row in rlxc.json("inspect", "out.rlxp")["tensors"])

    assert tiers() == "hot hot warm hot hot"
    assert tiers("--warm", "fc", "--hot", "fc") == "hot warm hot hot hot"
    assert tiers("--cold", "expert", "--warm-min-mib", 1) == "hot hot cold warm cold"  # Zeros shrink too far for warm.
    assert extracted(rlxc, "out.rlxp", "noise") == noise


def test_several_shards_and_unknown_members_and_keys_are_kept(rlxc):
    rows = ROW | {"shard": "a"}, ROW | {"name": "v", "scheme": "posit", "shard": "b", "offset": 1, "length": 3}
    files = members(*rows, extensions={"x": [1]}, features=["own"], created_unix=7, unknown=0)
    write_folder(rlxc.folder / "in", files | {"a": "12345678", "b": "abcd", "dist/rank-0/note": "kept"})
    rlxc("convert", "in", "-o", "flat.rlxp")
    rlxc("convert", "flat.rlxp", "-o", "out")
    assert (extracted(rlxc, "out", "w"), extracted(rlxc, "out", "v")) == (b"12345678", b"bcd")
    after = contents(rlxc.folder / "out")
    manifest = json.loads(after["rlx.json"])
    assert (manifest["extensions"], manifest["features"][0], manifest["created_unix"]) == ({"x": [1]}, "own", 7)
    assert after["dist/rank-0/note"] == b"kept"


def test_zip64_end_records_and_container_version_1_open(rlxc, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    with zipfile.ZipFile(rlxc.folder / "a.zip", "w") as archive:
        for name, text in (members(ROW | {"shard": "a"}) | {"a": "12345678"}).items():
            archive.writestr(name, text)
    assert b"PK\6\6" in contents(rlxc.folder / "a.zip")
    assert extracted(rlxc, "a.zip", "w") == b"12345678"
    assert extracted(rlxc, write_flat(rlxc.folder / "a.rlxp", version=1), "w") == bytes(8)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": bytes(7)}, "bad.rlxp: tensor 'w': 8 bytes at offset 0 lie past the end"),
        ({"tensors": [ROW | {"offset": 2**64 - 4}]}, "past the end"),
        ({"tensors": [ROW | {"offset": -1}]}, "not a whole number"),
        ({"tensors": [ROW | {"shape": [3]}]}, "takes 12 bytes, but it has 8"),
        ({"tensors": [ROW | {"shape": [2**62, 4, 0]}]}, "too large"),
        ({"tensors": [ROW | {"scheme": "gguf_q8_0"}]}, "not whole blocks"),
        ({"tensors": [ROW | {"raw_length": 9}]}, "lengths of 8 and 9"),
        ({"tensors": [ROW | {"tier": "tepid"}]}, "none of hot, warm, cold"),
        ({"tensors": [ROW, ROW]}, "listed twice"),
        ({"tensors": [ROW | {"name": ""}]}, "has no name"),
        ({"tensors": [ROW | {"name": "", "name_i": 0}]}, "string 0 of 0"),
        ({"sidecars": [{"id": "s", "offset": 0, "length": 1}] * 2}, "listed twice"),
        ({"version": 3}, "upgrade rlxc"),
        ({"manifest": MANIFEST | {"compat_version": 2}}, "upgrade rlxc"),
        ({"manifest": MANIFEST | {"graph": {"path": "", "encoding": "other"}}}, "encoding 'other'"),
        ({"deep": json.loads("[" * 70 + "]" * 70)}, "nests more than 64"),
    ],
)
def test_a_wrong_index_fails_the_open(rlxc, change, cause):
    assert cause in rlxc.fails("inspect", write_flat(rlxc.folder / "bad.rlxp", **change))


@pytest.mark.parametrize("shard", ["../outside", "/outside", "a\\b", "a\0", "link"])
def test_a_member_cannot_lie_outside_its_package(rlxc, shard):
    (rlxc.folder / "outside").write_bytes(bytes(8))
    (write_folder(rlxc.folder / "in", members(ROW | {"shard": shard})) / "link").symlink_to("../outside")
    assert ("outside the model's folder" if shard == "link" else "does not stay inside") in rlxc.fails("verify", "in")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "method", "cause"),
    [("index", zipfile.ZIP_STORED, "listed twice"), ("other", zipfile.ZIP_DEFLATED, "zip -0")],
)
def test_a_zip_member_is_stored_once(rlxc, name, method, cause):
    with zipfile.ZipFile(rlxc.folder / "a.zip", "w") as archive:
        for member, text in members().items():
            archive.writestr(member, text)
        archive.writestr(name, "text", method)
    assert cause in rlxc.fails("inspect", "a.zip")


def test_verify_names_each_damaged_entry_and_nothing_copies_one(rlxc):
    toc, data = read_flat(COMPILED)
    data, tensor, sidecar = bytearray(data), toc["tensors"][0], toc["sidecars"][0]
    for row in (tensor, sidecar):
        data[row["offset"] + row["length"] - 1] ^= 1
    message = rlxc.fails("verify", write_flat(rlxc.folder / "bad.rlxp", data=data, **toc))
    assert f"'{tensor['name']}': its checksum" in message
    assert f"'{sidecar['id']}': its checksum" in message
    for command in (["convert", "bad.rlxp"], ["tier", "bad.rlxp"], ["extract", "bad.rlxp", tensor["name"]]):
        assert "checksum" in rlxc.fails(*command, "-o", "out")
    assert [path.name for path in rlxc.folder.iterdir()] == ["bad.rlxp"]
    del sidecar["checksum"]
    assert "executable is damaged" in rlxc.fails("verify", write_flat(rlxc.folder / "bad.rlxp", data=data, **toc))


def test_nothing_is_written_over_the_input_or_a_stranger(rlxc):
    rlxc("convert", COMPILED, "-o", "in")
    shutil.copy(COMPILED, rlxc.folder / "in/inner.rlxp")
    write_folder(rlxc.folder / "mine", {"notes": "mine"})
    (rlxc.folder / "alias").symlink_to("in")
    write_flat(rlxc.folder / "sly.rlxp", sidecars=[{"id": "../../x", "offset": 0, "length": 1}])
    before = contents(rlxc.folder)
    for source, output in [("in", "in/"), ("in", "alias"), ("in", "in/a.zip"), ("in/inner.rlxp", "in")]:
        assert "alter the input" in rlxc.fails("convert", source, "-o", output)
    assert "alter the input" in rlxc.fails("extract", "sly.rlxp", "w", "-o", "sly.rlxp")
    assert "neither an empty folder nor a package" in rlxc.fails("convert", "in", "-o", "mine")
    assert "cannot write" in rlxc.fails("convert", "in", "-o", "mine", "--container=zip")
    assert "cannot be the path" in rlxc.fails("convert", "sly.rlxp", "-o", "out")
    assert "--container" in rlxc.fails("convert", "in", "-o", "out.tar")
    assert "no tensor or sidecar 'x'" in rlxc.fails("extract", "in", "x", "-o", "out")
    assert "not a package" in rlxc.fails("verify", "mine")
    for output in ("absent/a.rlxp", "absent/a.zip", "absent/a"):
        assert "cannot write" in rlxc.fails("convert", "in", "-o", output)
    assert contents(rlxc.folder) == before


@pytest.mark.parametrize("output", ["a.rlxp", "a.zip", "a"])
def test_a_damaged_weight_is_refused_unless_nothing_is_verified(rlxc, output):
    rlxc("convert", COMPILED, "-o", output)
    tensor = max(rlxc.json("inspect", output)["tensors"], key=lambda row: row["length"])["name"]
    path = rlxc.folder / ("a/weights/shards/000.pack.bin" if output == "a" else output)
    data = bytearray(path.read_bytes())
    data[data.index(extracted(rlxc, output, tensor)) + 3] ^= 0x80
    path.write_bytes(data)
    for command in "run", "bench":
        assert f"'{tensor}': its checksum" in rlxc.fails(command, output, *rlxc.feed(IMAGES))
    rlxc("run", output, *rlxc.feed(IMAGES), "--no-verify")


@pytest.mark.parametrize("name", ["NOTES.md", ".git/HEAD", "weights/mine.npy", "link"])
def test_a_users_files_are_neither_lost_with_a_folder_nor_hidden_ones_shipped(rlxc, name):
    rlxc("convert", COMPILED, "-o", "out")
    if name == "link":
        (rlxc.folder / "out/link").symlink_to("weights")
    else:
        write_folder(rlxc.folder / "out", {name: "private text"})
    before = contents(rlxc.folder / "out")
    for command in ("convert", COMPILED), ("tier", COMPILED), (DIGITS / "digits.onnx", "--arch=native"):
        assert f"'{name}', which is not part of its package" in rlxc.fails(*command, "-o", "out")
    assert contents(rlxc.folder / "out") == before
    rlxc("convert", "out", "-o", "flat.rlxp")
    assert (b"private text" in contents(rlxc.folder / "flat.rlxp")) == (name in ("NOTES.md", "weights/mine.npy"))
