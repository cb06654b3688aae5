"""Generating with the folders of ONNX exports."""

import json
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import recorded_exports
import rlxc as package
from harness import ROOT, assert_close, normal, parse
from onnxruntime.quantization import quantize_dynamic
from recorded_exports import PROMPT, STEPS, check
from serving import Server

NAMES = {path.name.split("-")[0]: path.name.removesuffix(".tar.xz") for path in recorded_exports.FOLDER.iterdir()}
IDS = ",".join(map(str, PROMPT))


def unpack(rlxc, family):
    return recorded_exports.unpack(NAMES[family], rlxc.folder / family)


def most_tokens(rlxc, folder):
    lines = rlxc(folder, "--emit=graph").splitlines()
    return next((int(line.split("..")[1]) for line in lines if line.startswith("symbol tokens ")), 1)


def check_against_onnxruntime(rlxc, folder, prompt_in_one_run=True, tolerance=1e-4):
    """The peer is fed each past by hand, and rlxc's tokens."""
    options = "--tokens", IDS, "-n", STEPS, "--ignore-eos", "--logits", "logits.npy"
    tokens = rlxc.json("generate", folder, *options)["tokens"]
    peer = onnxruntime.InferenceSession(next(folder.glob("*.onnx")))
    pasts = {
        port.name: np.zeros([1, *(size if isinstance(size, int) else 0 for size in port.shape[1:])], np.float32)
        for port in peer.get_inputs()
        if port.name.startswith("past")
    }
    runs = ([PROMPT] if prompt_in_one_run else [[token] for token in PROMPT]) + [[token] for token in tokens[:-1]]
    rows, seen = [], 0
    for ids in runs:
        positions = np.arange(seen, seen := seen + len(ids))[None]
        feeds = pasts | {"input_ids": [ids], "attention_mask": np.ones((1, seen), int), "position_ids": positions}
        logits, *presents = peer.run(None, {port.name: np.array(feeds[port.name]) for port in peer.get_inputs()})
        pasts = dict(zip(pasts, presents, strict=True))
        rows.append(logits[0, -1])
    assert_close(np.load(rlxc.folder / "logits.npy"), np.array(rows[-STEPS:]), tolerance)


def save_folder(rlxc, model, name="model.onnx"):
    folder = rlxc.folder / "model"
    folder.mkdir()
    (folder / "config.json").write_text('{"max_position_embeddings": 32}')
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, folder / name)
    return folder


def step_with(body, inputs="", present="Concat <axis = 1> (past_0, x)"):
    """A step whose `body` makes `y`, of [1, tokens, 8], from `x` and `present_0`."""
    return parse(
        f"""g (int64[batch, tokens] input_ids, float[batch, past_sequence, 8] past_0{inputs})
            => (float[batch, tokens, 64] logits, float[batch, total, 8] present_0) {{
          zero = Constant <value_ints = [0]> ()
          one = Constant <value_ints = [1]> ()
          x = Gather(table, input_ids)
          present_0 = {present}
          {body}
          logits = MatMul(y, head)
        }}""",
        table=normal(64, 8),
        head=normal(8, 64),
    )


@pytest.mark.parametrize("family", sorted(NAMES))
def test_an_export_generates_what_transformers_does(rlxc, family):
    check(rlxc, unpack(rlxc, family))


def test_each_step_on_vulkan_submits_one_recording(rlxc):
    check(rlxc, unpack(rlxc, "bart"), "--no-cache", *rlxc.use("vulkan"))
    calls = rlxc.vulkan_calls()
    last_setup = max(i for i, call in enumerate(calls) if any(word in call for word in ("Create", "Allocate", "Begin")))
    assert calls[last_setup:].count("vkQueueSubmit") == STEPS + 1  # One uploads the sampler's settings.


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_an_export_generates_on_cuda(rlxc, family):
    check(rlxc, unpack(rlxc, family), "--precision=f32", *rlxc.use("cuda"))


def test_a_package_holds_the_encoder_too(rlxc):
    folder = unpack(rlxc, "t5")
    rlxc(folder, "--target=cpu", "--arch=native", "-o", "model.rlxp")
    rlxc("verify", "model.rlxp")
    want = np.load(folder / "expected.npz")["tokens"].tolist()[1:]
    command = ROOT / "build/bin/rlxc-run", "generate", "model.rlxp", "--tokens", IDS, "-n", str(STEPS), "--ignore-eos"
    printed = subprocess.run(command, cwd=rlxc.folder, capture_output=True, text=True, check=True).stdout
    assert json.loads(f"[{printed}]") == want
    assert "generate" in rlxc.fails("run", "model.rlxp", *rlxc.feed({"input_ids": np.array([[1]])}))


def test_serve_completes_with_an_encoder_decoder(rlxc):
    folder = unpack(rlxc, "t5")
    words = {f"w{token}": token for token in range(64)}
    tokenizer = {
        "model": {"type": "WordPiece", "vocab": words, "unk_token": "w0"},
        "decoder": {"type": "WordPiece"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    prompt = " ".join(f"w{token}" for token in PROMPT)
    want = rlxc.json("generate", folder, "--prompt", prompt, "-n", 6)
    assert want["prompt_tokens"] == PROMPT
    with Server(rlxc, model=folder, program="rlxc") as server:
        assert "no chat template" in server.process.stderr.readline()
        reply = server.client.completions.create(model="any", prompt=prompt, max_tokens=6, temperature=0)
    assert (reply.choices[0].text, reply.usage.prompt_tokens) == (want["text"], len(PROMPT))


def test_python_generates_from_features(rlxc, private_cache):
    folder = unpack(rlxc, "whisper")
    model, features = package.compile(folder), np.load(folder / "features.npy")
    want = np.load(folder / "expected.npz")["tokens"].tolist()

    def generate(*prompt, **options):
        return [token.id for token in model.generate(*prompt, max_tokens=STEPS, ignore_eos=True, **options)]

    assert generate(features=features) == generate(features=features[0]) == want[4:]
    assert generate(want[:4], features=features) == want[4:] != generate([3, want[1], 9, 63, 50], features=features)
    for options, cause in [({}, "takes features"), ({"features": features[..., :7]}, "3000")]:
        with pytest.raises(package.Error, match=cause):
            generate(**options)


def test_the_files_are_found_by_their_names(rlxc):
    folder = unpack(rlxc, "t5")
    (folder / "onnx").mkdir()
    for file in list(folder.glob("*.onnx")):
        file.rename(folder / "onnx" / f"{file.stem}_fp32.onnx")
    check(rlxc, folder)
    assert "takes no features" in rlxc.fails("generate", folder, "--features", "logits.npy")

    (folder / "onnx/decoder_model_merged_q4.onnx").touch()
    assert "several variants" in rlxc.fails("generate", folder, "--tokens", 1)
    assert "encoder_model_q4.onnx" in rlxc.fails(
        "generate", folder / "onnx/decoder_model_merged_q4.onnx", "--tokens", 1
    )
    check(rlxc, folder, "--weights", "onnx/decoder_with_past_model_fp32.onnx")
    check(rlxc, folder, model=folder / "onnx/decoder_model_merged_fp32.onnx")


def test_a_step_takes_a_whole_prompt_only_if_it_hides_later_tokens(rlxc):
    assert most_tokens(rlxc, unpack(rlxc, "gpt2")) == 32  # It is merged.
    unmasked = """keys = Transpose <perm = [0, 2, 1]> (present_0)
                  scores = MatMul(x, keys)
                  weights = Softmax(scores)
                  y = MatMul(weights, present_0)"""
    folder = save_folder(rlxc, step_with(unmasked), "decoder_with_past_model.onnx")
    assert most_tokens(rlxc, folder) == 1
    check_against_onnxruntime(rlxc, folder, prompt_in_one_run=False)


def test_whatever_grows_with_the_past_is_padded(rlxc):
    body = """pads = Constant <value_ints = [0, 2, 0, 0, 1, 0]> ()
              flat = Constant <value_ints = [1, -1, 1]> ()
              last = Constant <value_ints = [-2]> ()
              padded = Pad(present_0, pads)
              twice = Concat <axis = 1> (padded, present_0)
              turned = Transpose <perm = [0, 2, 1]> (twice)
              line = Reshape(turned, flat)
              axis = Squeeze(one)
              sums = CumSum(line, axis)
              mean = ReduceMean(sums, one)
              top = ReduceMax(twice, one)
              picked = Gather <axis = 1> (padded, last)
              y = Sum(x, mean, top, picked)"""
    check_against_onnxruntime(rlxc, save_folder(rlxc, step_with(body)))


def test_a_dynamically_quantized_export_matches_onnxruntime(rlxc):
    folder = unpack(rlxc, "mistral")
    quantize_dynamic(folder / "model.onnx", folder / "model_int8.onnx", reduce_range=True)
    (folder / "model.onnx").unlink()
    check_against_onnxruntime(rlxc, folder, tolerance=1e-2)  # A byte that rounds the other way moves the logits.


def test_group_query_attention_and_blocked_weights_match_onnxruntime(rlxc):
    angles = np.outer(np.arange(32), 0.3 ** np.arange(8)).astype(np.float32)
    model = parse(
        """g (int64[batch_size, sequence_length] input_ids, int64[batch_size, total_sequence_length] attention_mask,
              float[batch_size, 1, past_sequence_length, 16] past_key,
              float[batch_size, 1, past_sequence_length, 16] past_value)
            => (float[] logits, float[] present_key, float[] present_value) {
          one = Constant <value_ints = [1]> ()
          count = ReduceSum <keepdims = 0> (attention_mask, one)
          last = Sub(count, one)
          lengths = Cast <to = 6> (last)
          shape = Shape <start = 1> (attention_mask)
          columns = Squeeze(shape)
          total = Cast <to = 6> (columns)
          x = Gather(table, input_ids)
          qkv = com.microsoft.MatMulNBits <K = 32, N = 64, bits = 4, block_size = 32> (x, codes, scales)
          y, present_key, present_value = com.microsoft.GroupQueryAttention
              <num_heads = 2, kv_num_heads = 1, do_rotary = 1, local_window_size = 8>
              (qkv, , , past_key, past_value, lengths, total, cosines, sines)
          logits = com.microsoft.MatMulNBits <K = 32, N = 64, bits = 4, block_size = 32> (y, codes, scales)
        }""".replace("float[] ", "float[?, ?, ?, ?] ").replace("?, ?] logits", "?] logits"),
        table=normal(64, 32),
        codes=np.random.default_rng(0).integers(0, 256, (64, 1, 16), np.uint8),
        scales=normal(64) / 20,
        cosines=np.cos(angles),
        sines=np.sin(angles),
    )
    folder = save_folder(rlxc, model)
    check_against_onnxruntime(rlxc, folder)

    # As ONNX Runtime GenAI's builder leaves it.
    (folder / "config.json").unlink()
    settings = {"type": "llama", "context_length": 14, "decoder": {"hidden_size": 32, "head_size": 16}}
    (folder / "genai_config.json").write_text(json.dumps({"model": settings, "search": {"num_beams": 1}}))
    report = rlxc.json("generate", folder, "--tokens", IDS)
    assert (len(report["tokens"]), report["finish_reason"]) == (4, "context")


@pytest.mark.parametrize(
    ("cause", "model"),
    [
        (
            "takes no past",
            parse("g (int64[1, n] input_ids) => (float[1, n] logits) { logits = Cast <to = 1> (input_ids) }"),
        ),
        ("the input 'pixels'", step_with("y = Add(x, pixels)", ", float[8] pixels")),
        ("'past_1' has a fixed size", step_with("y = Add(x, past_1)", ", float[1, 1, 8] past_1")),
        (
            "does not just append",
            step_with("s = ReduceSum(present_0, one) y = Add(x, s)", present="Concat <axis = 1> (x, past_0)"),
        ),
        ("needs a sort over the past", step_with("s, i = TopK <axis = 1> (present_0, one) y = Add(x, s)")),
        ("its logits are", step_with("y = Relu(present_0)")),
        ("a past of any length", step_with("s = Squeeze(present_0, one) y = Add(x, s)")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_become_a_cache_is_refused(rlxc, cause, model):
    assert cause in rlxc.fails("generate", save_folder(rlxc, model), "--tokens", IDS)


def test_a_folder_with_safetensors_too_uses_its_onnx_file_only_when_told(rlxc):
    folder = unpack(rlxc, "llama")
    shutil.copy(folder / "config.json", folder / "model.safetensors")
    assert "safetensors" in rlxc.fails("generate", folder, "--tokens", 1)
    check(rlxc, folder, "--weights", "model.onnx")
