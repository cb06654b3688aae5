"""Files as users have them, files that went wrong on the way, and those that once hung or crashed a parser."""

import json
import re
import subprocess

import numpy as np
import onnx
import pytest
import safetensors.numpy
from fuzz.seeds import gguf_files, safetensors_files
from harness import ROOT, assert_close, normal, parse

X = normal(2, 3, 4)
SCALE = "g (float[2, 3, 4] x) => (float[] y) { y = Mul(x, w) }"
SPOILERS = {
    "the file is empty": lambda sound: b"",
    "cut short|not a whole ZIP": lambda sound: sound[: len(sound) * 2 // 3],
    "Git LFS pointer": lambda sound: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "web page": lambda sound: b"\r\n<!DOCTYPE html><title>404</title>".ljust(2 * len(sound)),
}


def save_tensor(path, array, raw=True):
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = onnx.numpy_helper.from_array(array) if raw else onnx.helper.make_tensor("", code, array.shape, array)
    onnx.save_tensor(tensor, path, "protobuf")


def save_decoder(folder):
    """In two shards."""
    config, weights = next(safetensors_files()).split(b"\0", 1)
    tensors = safetensors.numpy.load(weights)
    shards = {name: f"{'a' if 'mlp' in name else 'b'}.safetensors" for name in tensors}
    folder.mkdir()
    for shard in set(shards.values()):
        safetensors.numpy.save_file({k: v for k, v in tensors.items() if shards[k] == shard}, folder / shard)
    (folder / "config.json").write_text(json.dumps(json.loads(config) | {"rope_scaling": None, "rope_theta": 9}))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "generation_config.json").write_text('{"eos_token_id": 3}')


def run_without_compiler(rlxc, *arguments):
    return subprocess.run([ROOT / "build/bin/rlxc-run", *arguments], cwd=rlxc.folder, capture_output=True, text=True)


@pytest.mark.parametrize("raw", [True, False])
def test_onnx_tensors_of_every_kind_are_inputs(rlxc, raw):
    names = [
        "float",
        "double",
        "float16",
        "bfloat16",
        "bool",
        "int8",
        "uint16",
        "int32",
        "int64",
        "uint64",
        "int4",
        "uint4",
        "float8e5m2",
    ]
    inputs, outputs = ", ".join(f"{name}[1, 5] x_{name}" for name in names), ", ".join(f"y_{name}" for name in names)
    casts = " ".join(f"y_{name} = Cast <to = 1> (x_{name})" for name in names)
    arguments, expected = [], []
    for name in names:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name.upper()))
        array = np.array([[0, 1, 7, 12 if "uint" in name else -8, 3]]).astype(dtype)
        save_tensor(rlxc.folder / f"{name}.npy", array, raw)  # The content decides, whatever the name.
        arguments += "--input", f"x_{name}={name}.npy"
        expected.append(array.astype(np.float32).tolist())
    rlxc("run", rlxc.save(parse(f"g ({inputs}) => ({outputs}) {{ {casts} }}", 21)), *arguments, "-o", "outputs.npz")
    assert [output.tolist() for output in rlxc.outputs()] == expected


def test_a_test_data_set_checks_a_model(rlxc):
    model = rlxc.save(parse("g (float[2, 3, 4] x) => (float[] y, float[] z) { y = Neg(x) z = Abs(x) }"))
    for name, array in {"input_0": X, "output_0": -X, "output=1": abs(X)}.items():
        save_tensor(rlxc.folder / f"{name}.pb", array)
    np.save(rlxc.folder / "z.npy", abs(X))
    check = "check", model, "--input", "x=input_0.pb"
    assert rlxc.json(*check, "--expect", "output_0.pb", "--expect", "output=1.pb")["ok"]
    assert rlxc.json(*check, "--expect", "z=z.npy", "--expect", "y=output_0.pb")["ok"]
    assert "2 of 2 outputs differ" in rlxc.call(*check, "--expect", "z.npy", "--expect", "output_0.pb").stderr
    assert "lacks the output 'z'" in rlxc.fails(*check, "--expect", "output_0.pb")
    assert "expected twice" in rlxc.fails(*check, "--expect", "output_0.pb", "--expect", "y=z.npy")
    assert "no output left" in rlxc.fails(*check, *("--expect", "z.npy") * 3)
    assert "name y or z" in rlxc.fails(*check, "--expect", "w=z.npy")
    assert "does not read ONNX tensors" in run_without_compiler(rlxc, "run", model, "--input", "x=input_0.pb").stderr


def test_npy_files_in_a_folder_with_spaces_and_accents(rlxc):
    folder = rlxc.folder / "mes données"
    folder.mkdir()
    model = parse(SCALE, w=X)
    onnx.save(model, folder / "modèle 1.onnx", save_as_external_data=True, location="poids é", size_threshold=0)
    rlxc(folder / "modèle 1.onnx", "--arch=native", "-o", folder / "modèle 1.zip")
    for order, dtype in ("F", "<f4"), ("C", ">f4"), ("F", ">f4"):
        np.save(folder / "x é.npy", X.astype(dtype, order))
        python_2 = (folder / "x é.npy").read_bytes().replace(b"(2, 3, 4), }   ", b"(2L, 3L, 4L), }")
        (folder / "x ü.npy").write_bytes(python_2)
        for name in "x é.npy", "x ü.npy":
            rlxc("run", folder / "modèle 1.zip", "--input", f"x={folder / name}", "-o", "outputs.npz")
            assert_close(rlxc.outputs()[0], X * X)


def test_json_may_start_with_a_byte_order_mark(rlxc):
    save_decoder(rlxc.folder / "decoder")
    rlxc("decoder", "--emit=ck-ir", "-o", "ck.json")
    rlxc(rlxc.save(parse(SCALE, w=X)), "--arch=native", "-o", "package")
    commands = [("decoder", "--emit=graph"), ("ck.json", "--emit=ck-ir"), ("verify", "package")]
    plain = [rlxc(*command) for command in commands]
    for path in rlxc.folder.rglob("*.json"):
        path.write_text(path.read_text(), "utf-8-sig")
    assert [rlxc(*command) for command in commands] == plain


def test_a_failed_download_is_called_what_it_is(rlxc):
    folder, show = rlxc.folder, "--emit=graph"
    rlxc.save(parse(SCALE, w=X))
    onnx.save(parse(SCALE, w=X), folder / "split.onnx", save_as_external_data=True, location="data", size_threshold=0)
    rlxc("split.onnx", show, "-o", "graph.txt")
    for package in "flat.rlxp", "package.zip", "package":
        rlxc("model.onnx", "--arch=native", "-o", package)
    save_decoder(folder / "decoder")
    rlxc("decoder", "--emit=ck-ir", "-o", "ck.json")
    next(gguf_files(folder))
    save_tensor(folder / "x.pb", X)
    np.save(folder / "x.npy", X)
    np.savez_compressed(folder / "x.npz", x=X)
    cases = [
        *((name, (name, show)) for name in ("model.onnx", "model.gguf", "ck.json")),
        *(("data", (name, show)) for name in ("split.onnx", "graph.txt")),
        *((path, ("decoder", show)) for path in (folder / "decoder").iterdir()),
        *((name, (command, name)) for name in ("flat.rlxp", "package.zip") for command in ("run", "verify")),
        *((path, ("run", "package")) for path in (folder / "package/rlx.json", *folder.glob("package/weights/**/*.*"))),
        *((name, ("run", "flat.rlxp", "--input", f"x={name}")) for name in ("x.npy", "x.pb")),
        ("x.npz", ("run", "flat.rlxp", "--inputs", "x.npz")),
        ("x.pb", ("check", "model.onnx", "--expect", "x.pb")),
    ]
    for name, command in cases:
        path = folder / name
        sound = path.read_bytes()
        for cause, spoil in SPOILERS.items():
            path.write_bytes(spoil(sound))
            assert re.search(cause, rlxc.fails(*command)), (name, command)
            if command == ("run", "flat.rlxp"):
                assert re.search(cause, run_without_compiler(rlxc, *command).stderr)
        path.write_bytes(sound)


def test_an_extent_that_is_squared_again_and_again_is_left_to_the_kernels(rlxc):
    squares = " ".join(f"a{i + 1} = Mul(a{i}, a{i})" for i in range(40))
    model = rlxc.save(parse(f"g (float[n] x) => (int64[] a40) {{ a0 = Shape(x) {squares} }}"))
    assert rlxc.run(model, {"x": normal(1)})[0].tolist() == [1]


def test_a_transform_of_a_vast_prime_length_is_refused(rlxc):
    model = parse("g (float[0, 4, 1] x) => (float[] y) { y = DFT(x, n) }", 17, n=np.int64(2**63 - 25))
    assert "too large" in rlxc.fails("bench", rlxc.save(model))
