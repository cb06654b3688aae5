"""Hugging Face folders and GGUF files, against transformers and the gguf package."""

import json
import os
import subprocess
import sys

import gguf
import gguf_files
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from decoders import LLAMA3_ROPE, check_generation, logits_of, make_model
from harness import ROOT, assert_close

PROMPT = [5, 98, 0, 17, 42, 42, 7, 63, 21]
TARGETS = ["cpu", "cuda", "vulkan"]
# Where each format's blocks keep their f16 scales.
SCALE_OFFSETS = {"q4_0": [0], "q4_1": [0, 2], "q5_0": [0], "q5_1": [0, 2], "q8_0": [0]}
SCALE_OFFSETS |= {"q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208], "q2_k": [80, 82], "q3_k": [108], "mxfp4": []}
SCALE_OFFSETS |= {f"iq{kind}": [0] for kind in ("2_xxs", "2_xs", "2_s", "3_xxs", "3_s", "4_nl", "4_xs")}


def save(rlxc, family="smollm2", **changes):
    model = make_model(family, **changes)
    model.save_pretrained(rlxc.folder / "model")
    return model


def edit_config(rlxc, remove=(), **changes):
    path = rlxc.folder / "model/config.json"
    config = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
    path.write_text("\ufeff" + json.dumps(config | changes))


def edit_weights(rlxc, edit):
    path = rlxc.folder / "model/model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    edit(tensors)
    safetensors.torch.save_file(tensors, path)


def start_gguf(rlxc, kind="f32", **options):
    source = gguf_files.read_folder(rlxc.folder / "model")
    return gguf_files.start_file(rlxc.folder / "model.gguf", *source, gguf_files.encode_as(kind), **options)


@pytest.mark.parametrize("target", TARGETS)
def test_a_long_prompt_goes_in_chunks_and_its_keys_in_parts(rlxc, target):
    model = save(rlxc, "qwen2", sliding_window=70)
    limit = [] if target == "cpu" else ["--dim", "tokens=1..256"]  # A GPU would take it whole.
    check_generation(rlxc, "model", model, [i * 7 % 99 for i in range(257)], *rlxc.use(target), *limit)


def test_run_gives_every_position_of_a_batch(rlxc):
    model, ids = save(rlxc, "mistral"), np.arange(36).reshape(3, 12)
    rlxc("--target=cpu", "--arch=native", "model", "-o", "model.rlxp")
    for batch in ids, ids[:, :1]:
        assert_close(rlxc.run("model.rlxp", {"input_ids": batch})[0], logits_of(model, batch))
    for token in -1, 99:
        assert f"holds {token} " in rlxc.fails("run", "model.rlxp", *rlxc.feed({"input_ids": [[1, token]]}))


def test_shards_and_the_settings_of_transformers_4(rlxc):
    model = make_model("llama3")
    model.save_pretrained(rlxc.folder / "model", max_shard_size="40KB")
    scaling = {key: value for key, value in LLAMA3_ROPE.items() if key != "rope_theta"}
    edit_config(rlxc, ["rope_parameters", "head_dim"], rope_theta=500, rope_scaling=scaling)
    check_generation(rlxc, "model", model, PROMPT)

    shard = sorted((rlxc.folder / "model").glob("*.safetensors"))[1]
    os.truncate(shard, shard.stat().st_size - 1)
    assert all(word in rlxc.fails("generate", "model", "--tokens", 1) for word in (shard.name, "tensor", "cut short"))
    shard.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in rlxc.fails("generate", "model", "--tokens", 1)


def cache_types(rlxc, *arguments):
    lines = rlxc(*arguments, "--emit=plan").splitlines()
    return [line.split()[2].partition("[")[0] for line in lines if " state " in line]


# The tolerances are 8 units of each type's rounding.
@pytest.mark.parametrize(("dtype", "name", "error"), [(torch.float16, "f16", 2**-8), (torch.bfloat16, "bf16", 2**-5)])
def test_narrow_weights_have_a_narrow_cache_unless_f32_is_asked_for(rlxc, dtype, name, error):
    make_model("smollm2").to(dtype).save_pretrained(rlxc.folder / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(rlxc.folder / "model", dtype=torch.float32)
    for options, cache, tolerance in ([], name, error), (["--precision", "f32"], "f32", 1e-4):
        assert cache_types(rlxc, "model", *options) == [cache] * 4
        check_generation(rlxc, "model", model, PROMPT, *options, tolerance=tolerance)


def test_only_an_f16_model_has_an_f16_cache(rlxc):
    save(rlxc, "gpt2", hidden_size=64)
    assert cache_types(rlxc, "model", "--quantize=q8_0") == ["bf16"] * 4
    for kind, cache in ("f32", "f32"), ("f16", "f16"), ("q4_0", "bf16"):
        gguf_files.finish_file(start_gguf(rlxc, kind))
        assert cache_types(rlxc, "model.gguf") == [cache] * 4
    edit_weights(rlxc, lambda all: all.update({"transformer.wte.weight": all["transformer.wte.weight"].half()}))
    assert cache_types(rlxc, "model") == ["bf16"] * 4


@pytest.mark.parametrize("target", TARGETS)
def test_a_bf16_cache_holds_keys_and_values_past_65504(rlxc, target):
    model = make_model("smollm2", num_hidden_layers=1).to(torch.bfloat16)
    attention = model.model.layers[0].self_attn
    for grown, shrunk in (attention.k_proj, attention.q_proj), (attention.v_proj, attention.o_proj):
        grown.weight.data *= 2**20
        shrunk.weight.data /= 2**20
    model.save_pretrained(rlxc.folder / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(rlxc.folder / "model", dtype=torch.float32)
    check_generation(rlxc, "model", model, PROMPT * 8, *rlxc.use(target), tolerance=2**-5)


@pytest.mark.parametrize(
    "setting",
    [
        {"model_type": "gemma"},
        {"hidden_act": "relu2"},
        {"rope_scaling": {"type": "dynamic", "factor": 4}},
        {"rope_scaling": {"type": "default", "mrope_section": [2, 2, 2]}},
        {"partial_rotary_factor": 0.5},
        {"attn_logit_softcapping": 50},
        {"quantization_config": {"quant_method": "bitsandbytes"}},
        {"layer_types": ["linear_attention", "full_attention"]},
        {"num_attention_heads": 0},
        {"hidden_size": "48"},
    ],
    ids=str,
)
def test_a_setting_is_refused_by_name(rlxc, setting):
    save(rlxc)
    edit_config(rlxc, **setting)
    assert f"'{next(iter(setting))}" in rlxc.fails("generate", "model", "--tokens", 1)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("model.layers.1.mlp.up_proj.weight", None, "is missing"),
        (
            "model.layers.1.mlp.up_proj.weight",
            torch.ones(48, 80),
            "is [48, 80], but the model's settings make it [80, 48]",
        ),
        ("model.layers.1.mlp.up_proj.bias", torch.ones(80), "has no place"),
        ("model.norm.weight", torch.ones(48, dtype=torch.int8), "I8"),
        ("lm_head.weight", torch.ones(99, 48), "tied"),
    ],
)
def test_a_wrong_tensor_is_named(rlxc, name, tensor, message):
    save(rlxc)
    edit_weights(rlxc, lambda tensors: tensors.pop(name) if tensor is None else tensors.update({name: tensor}))
    error = rlxc.fails("generate", "model", "--tokens", 1)
    assert name in error and message in error


@pytest.mark.parametrize("family", ["llama3", "smollm2", "mistral", "qwen2", "qwen3", "gpt2"])
def test_gguf_matches_transformers(rlxc, family):
    model = save(rlxc, family, **({"use_sliding_window": False} if family == "qwen2" else {}))
    writer = start_gguf(rlxc)
    if family == "mistral":
        writer.add_sliding_window(5)
    if family == "llama3":
        plain = 500.0 ** -(np.arange(6) / 6)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32))
    gguf_files.finish_file(writer)
    check_generation(rlxc, "model.gguf", model, PROMPT)


def test_split_gguf(rlxc):
    model = save(rlxc)
    gguf_files.finish_file(start_gguf(rlxc, most_per_part=8))
    check_generation(rlxc, "model-00001-of-00003.gguf", model, PROMPT)
    (rlxc.folder / "model-00002-of-00003.gguf").unlink()
    assert "model-00002-of-00003.gguf' is missing" in rlxc.fails("generate", "model-00001-of-00003.gguf", "--tokens", 1)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda writer: writer.add_clamp_kqv(8), "'llama.attention.clamp_kqv'"),
        (lambda writer: writer.add_rope_scaling_yarn_log_mul(0.1), "yarn_log_multiplier"),
        (lambda w: w.add_tensor("x", np.zeros((1, 50), np.uint8), raw_dtype=gguf.GGMLQuantizationType.IQ1_S), "IQ1_S"),
    ],
)
def test_gguf_settings_and_types_are_refused_by_name(rlxc, edit, message):
    save(rlxc)
    writer = start_gguf(rlxc)
    edit(writer)
    gguf_files.finish_file(writer)
    assert message in rlxc.fails("generate", "model.gguf", "--tokens", 1)


def test_a_damaged_gguf_never_crashes(rlxc):
    save(rlxc, num_hidden_layers=1)
    gguf_files.finish_file(start_gguf(rlxc))
    whole, random = (rlxc.folder / "model.gguf").read_bytes(), np.random.default_rng(0)
    for size in 4, 20, 300, 900, len(whole) - 40:
        (rlxc.folder / "cut.gguf").write_bytes(whole[:size])
        assert "cut short" in rlxc.fails("cut.gguf", "--emit=graph")
    for position in random.integers(4, 1100, 60):
        (rlxc.folder / "bad.gguf").write_bytes(whole[:position] + b"\xff" + whole[position + 1 :])
        result = rlxc.call("bad.gguf", "--emit=graph")
        assert result.returncode == 0 or (result.returncode == 1 and "fault in rlxc" not in result.stderr)


def random_blocks(kind, rows, columns):
    quantization = gguf.GGMLQuantizationType[kind.upper()]
    elements, size = gguf.GGML_QUANT_SIZES[quantization]
    random = np.random.default_rng(rows)
    blocks = random.integers(0, 256, (rows, columns // elements, size), np.uint8)
    for offset in SCALE_OFFSETS[kind]:
        scales = random.normal(0, 1e-3, (*blocks.shape[:2], 1)).astype(np.float16)
        blocks[..., offset : offset + 2] = scales.view(np.uint8)
    if kind == "mxfp4":
        blocks[..., 0] = random.integers(112, 124, blocks.shape[:2])
    return blocks, gguf.dequantize(blocks.reshape(rows, -1), quantization)


def quantized_graph(rlxc, blocks):
    """For each format: its values through a gather, and through a matmul."""
    lines = ["rlxc-graph 1", "symbol n 1..64", "%0 = input name=x shape=[n, 512] : f32[n, 512]"]
    lines.append("%1 = iota extent=21 : i64[21]")
    for number, (kind, stored) in enumerate(blocks.items(), 1):
        stored.tofile(rlxc.folder / kind)
        shape, at = list(stored.shape), f"%{number}"
        lines += [
            f'{at}0 = weight name={kind} dtype=u8 shape={shape} : u8{shape} file "{kind}" 0',
            f"{at}1 = dequantize {at}0 name={kind} : f32[21, 512]",
            f"{at}2 = gather {at}1 %1 : f32[21, 512]",
            f"{at}3 = transpose {at}1 axes=[1, 0] : f32[512, 21]",
            f"{at}4 = matmul %0 {at}3 : f32[n, 21]",
            f"output {kind}_rows {at}2",
            f"output {kind}_product {at}4",
        ]
    (rlxc.folder / "graph.txt").write_text("\n".join([*lines, "end"]))
    return "graph.txt"


def exact_rows(count):
    """Bytes hold these exactly, so the integer products have no rounding of their own."""
    x = np.random.default_rng(count).integers(-127, 128, (count, 16, 32)).astype(np.float32)
    x[..., 3] = 127
    return (x * 2.0 ** np.arange(-8, 8, dtype=np.float32)[:, None]).reshape(count, 512)


@pytest.mark.parametrize(
    "options",
    ["cpu", "cpu --arch=x86-64-v2", "cpu --precision=f32", "cuda", "vulkan"]
    if os.uname().machine == "x86_64"
    else TARGETS,
)
def test_each_quantized_type_matches_the_gguf_package(rlxc, options):
    target, *flags = options.split()
    made = {kind: random_blocks(kind, 21, 512) for kind in SCALE_OFFSETS}
    graph = quantized_graph(rlxc, {kind: blocks for kind, (blocks, _) in made.items()})
    for x in exact_rows(1), exact_rows(7):
        outputs = rlxc.run(graph, {"x": x}, *rlxc.use(target), *flags)
        for (_, want), values, product in zip(made.values(), outputs[::2], outputs[1::2], strict=True):
            np.testing.assert_array_equal(values, want)
            assert_close(product, x @ want.T)


def test_aarch64_decodes_each_way_of_storing_codes(rlxc):
    made = {kind: random_blocks(kind, 21, 512) for kind in ("q3_k", "iq4_xs", "iq2_xs")}
    graph = quantized_graph(rlxc, {kind: blocks for kind, (blocks, _) in made.items()})
    rlxc(graph, "--target=cpu", "--arch=aarch64", "-o", "model.rlxp")
    for x in exact_rows(1), exact_rows(7), exact_rows(20):
        np.save(rlxc.folder / "x", x)
        command = "qemu-aarch64", ROOT / "build/aarch64/bin/rlxc-run-package", "model.rlxp", "."
        subprocess.run(command, cwd=rlxc.folder, check=True)
        for kind, (_, want) in made.items():
            np.testing.assert_array_equal(np.load(rlxc.folder / f"{kind}_rows.npy"), want)
            assert_close(np.load(rlxc.folder / f"{kind}_product.npy"), x @ want.T)


def test_the_codebooks_are_those_of_the_gguf_package():
    written = subprocess.check_output([sys.executable, ROOT / "scripts/codebooks.py"], text=True)
    assert written == (ROOT / "compiler/graph/codebooks.cpp").read_text()


@pytest.mark.parametrize(("family", "kind"), [("smollm2", "q8_0"), ("gpt2", "q4_0")])
def test_quantize_rounds_as_the_gguf_package_does(rlxc, family, kind):
    model, ids = save(rlxc, family, hidden_size=64, intermediate_size=96), {"input_ids": [PROMPT]}
    gguf_files.finish_file(start_gguf(rlxc, kind))
    quantization = gguf.GGMLQuantizationType[kind.upper()]
    for name, parameter in model.named_parameters():
        if parameter.ndim == 2 and "wpe" not in name:
            matrix = parameter.data.T if ".h." in name else parameter.data
            matrix.copy_(torch.tensor(gguf.dequantize(gguf.quantize(matrix.numpy(), quantization), quantization)))

    for source in ["model", "--quantize", kind], ["model.gguf"]:
        assert_close(rlxc.run(source[0], ids, *source[1:], "--precision=f32")[0], logits_of(model, [PROMPT]))
    # Each of a dozen products rounds its activations to 8 bits.
    assert_close(rlxc.run("model.gguf", ids)[0], logits_of(model, [PROMPT]), 2**-5)
    assert "quantized already" in rlxc.fails("model.gguf", "--quantize", kind, "--emit=graph")
