"""CK IR v2, against the files that CK wrote and against transformers."""

import copy
import json
import re
from functools import reduce
from operator import getitem

import gguf_files
import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
from decoders import LLAMA3_ROPE, SIZES, check_generation, logits_of, make_model
from harness import ROOT, assert_close

SAMPLES = ROOT.parent / "shared/fixtures/ck-ir"
needs_samples = pytest.mark.skipif(not SAMPLES.exists(), reason="the files that CK wrote are absent")
PROMPT = [5, 66, 0, 17, 42, 42, 7]
CONFIG = SIZES | {"model_type": "llama", "rope_theta": 10000, "tie_word_embeddings": True}
WEIGHTS = "--weights", "model"
NORM, QKV, ROPE, ATTENTION, PROJECTION, FIRST_ADD, MLP_NORM, UP, SWIGLU, DOWN, LAST_ADD, PER_LAYER = range(12)


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())


def emit(rlxc, path, mode=None):
    return json.loads(rlxc(path, "--emit=ck-ir", *(["--mode", mode] if mode else [])))


def store(rlxc, value, name="ck.json"):
    (rlxc.folder / name).write_text(json.dumps(value))
    return name


def editable(rlxc, path=None, mode=None):
    """A model's file, without what is derived."""
    file = emit(rlxc, path or store(rlxc, CONFIG, "settings.json"), mode)
    for each in file["buffers"]:
        del each["resolved_shape"]
    return {key: value for key, value in file.items() if key not in ("dimensions", "memory_plan")}


def save(rlxc, family="smollm2", **changes):
    model = make_model(family, **changes)
    model.save_pretrained(rlxc.folder / "model")
    return model


def buffer(file, name):
    return next(each for each in file["buffers"] if each["name"] == name)


def bind(file, node, **buffers):
    bindings = {each["arg"]: each["buffer"] for each in file["nodes"][node]["bindings"]} | buffers
    file["nodes"][node]["bindings"] = [{"arg": arg, "buffer": name} for arg, name in bindings.items() if name]


def declare(file, name, /, **changes):
    buffer(file, name).update(changes)


@needs_samples
@pytest.mark.parametrize(
    ("source", "mode", "result"),
    [
        ("tiny-gqa.unlowered", "prefill", "tiny-gqa.prefill"),
        ("tiny-gqa.unlowered", "decode", "tiny-gqa.decode"),
        ("tiny-gqa.prefill", "decode", "tiny-gqa.decode"),
        ("tiny-gqa.decode", "prefill", "tiny-gqa.prefill"),
        ("tiny-gqa.decode", None, "tiny-gqa.decode"),
        ("tiny-gqa.backward", None, "tiny-gqa.backward"),
        ("tiny-gqa.backward", "backward", "tiny-gqa.backward"),
        ("tiny-gqa.nometa.unlowered", None, "tiny-gqa.nometa.unlowered"),
        ("tiny-gqa.config", None, "tiny-gqa.unlowered"),
        ("smollm2-135m.config", "decode", "smollm2-135m.decode"),
    ],
)
def test_it_writes_what_ck_wrote(rlxc, source, mode, result):
    text = rlxc(SAMPLES / f"{source}.json", "--emit=ck-ir", *(["--mode", mode] if mode else []))
    assert text.splitlines() == (SAMPLES / f"{result}.json").read_text().splitlines()


@needs_samples
def test_a_backward_graph_keeps_its_meta(rlxc):
    want = sample("tiny-gqa.backward") | {"meta": sample("tiny-gqa.unlowered")["meta"]}
    assert emit(rlxc, SAMPLES / "tiny-gqa.config.json", "backward") == want


@needs_samples
@pytest.mark.parametrize(
    ("name", "target"), [("unlowered", "cuda"), ("nometa.unlowered", "cpu"), ("prefill", "cpu"), ("decode", "vulkan")]
)
def test_cks_files_match_transformers(rlxc, name, target):
    config = sample("tiny-gqa.config")
    model = save(rlxc, rms_norm_eps=config["rms_norm_eps"], **{key: config[key] for key in SIZES})
    check_generation(rlxc, SAMPLES / f"tiny-gqa.{name}.json", model, PROMPT, *WEIGHTS, *rlxc.use(target))


def test_defaults_and_the_ways_of_cks_other_writer(rlxc):
    file = editable(rlxc)
    declare(file, "pos_emb", condition="rope_disabled")
    file["buffers"].append(buffer(file, "ln1_out") | {"name": 'a "näme"\\\n'})
    file["nodes"][0]["kernel_dtype"] = "bf16"
    want = emit(rlxc, store(rlxc, file), "prefill")
    assert want["buffers"][-1]["name"] == 'a "näme"\\\n'
    assert not want["memory_plan"]["buffers"][1]["enabled"]

    defaults = {"scope": "global", "role": "activation", "dtype": "fp32", "optional": 0, "alias_of": None}
    defaults |= {"condition": None, "layer": 0, "kernel_dtype": "fp32", "flags": 0}
    for each in file["buffers"] + file["nodes"]:
        for key in [key for key in each if key in defaults and each[key] == defaults[key]]:
            del each[key]
    del buffer(file, "w1")["shape"], file["nodes"][1]["kernel"]
    declare(file, "wq", shape=[{"dim": "num_heads", "dim_id": 0}, {"dim": "?", "dim_id": 4, "mult": -3}, {"dim": 2}])
    file |= {"notes": ["other"], "meta": file["meta"] | {"extra": 1}, "extra": {"buffers": []}}
    (rlxc.folder / "config.json").write_text("\ufeff" + json.dumps(file, sort_keys=True, indent="\t"), newline="\r\n")
    assert emit(rlxc, "config.json", "prefill") == want


def test_lowering_keeps_the_nodes_of_its_mode(rlxc):
    file = editable(rlxc)
    conditions = ["mode==decode", "mode == prefill", "prefill_only", "decode_only", "inference_only"]
    conditions += ["training_enabled", "backward_only", "mode==backward", "rope_theta>0", None]
    file["nodes"] = [file["nodes"][0] | {"condition": condition, "flags": 1} for condition in conditions]
    for mode, kept in ("prefill", [1, 2, 4, 8, 9]), ("decode", [0, 3, 4, 8, 9]):
        assert emit(rlxc, store(rlxc, file), mode)["nodes"] == [file["nodes"][i] | {"flags": 3} for i in kept]
    assert "forward node" in rlxc.fails("ck.json", "--emit=ck-ir", "--mode", "backward")

    store(rlxc, emit(rlxc, "settings.json", "backward"))
    assert "backward node" in rlxc.fails("ck.json", "--emit=ck-ir", "--mode", "prefill")


def test_the_plan_counts_whole_blocks(rlxc):
    file = editable(rlxc)
    sizes = {"bf16": 9504, "fp16": 9504, "q4_0": 149 * 18, "q8_0": 149 * 34, "q4_k": 19 * 144, "q6_k": 19 * 210}
    for dtype, size in sizes.items():
        declare(file, "token_emb", dtype=dtype)
        plan = emit(rlxc, store(rlxc, file), "decode")["memory_plan"]
        assert buffer(plan, "token_emb")["size_bytes"] == buffer(plan, "lm_head_weight")["size_bytes"] == size
        assert buffer(plan, "final_ln_weight")["offset_bytes"] == -(-size // 64) * 64


def test_a_wrong_value_is_named(rlxc):
    whole, bare = emit(rlxc, store(rlxc, CONFIG), "decode"), editable(rlxc)
    axis, binding = {"dim": "vocab", "mult": 2**31 - 1}, {"arg": "input", "buffer": "input"}
    for file, path, value, message in [
        (bare, ["version"], 3, "version 3"),
        (bare, ["config"], None, "config.num_layers"),
        (bare, ["config", "num_attention_heads"], 0, "num_attention_heads"),
        (bare, ["config", "num_attention_heads"], 10, "does not divide"),
        (bare, ["config", "num_kv_heads"], 3, "cannot share"),
        (bare, ["config", "hidden_size"], 44, "even"),
        (bare, ["config", "rope_theta"], 1e39, "rope_theta"),
        (bare, ["config", "rope_thta"], 1e4, "'config.rope_thta'"),
        (bare, ["buffers", 0, "dtyp"], "bf16", "'buffers.0.dtyp'"),
        (bare, ["buffers", 0, "shape", 0, "mul"], 2, "'buffers.0.shape.0.mul'"),
        (bare, ["nodes", 11, "layr"], 1, "'nodes.11.layr'"),
        (whole, ["lowering", "base_context"], 4, "'lowering.base_context'"),
        (bare, ["buffers"], [], "'buffers'"),
        (bare, ["buffers", 0, "dtype"], "fp8", "token_emb: the dtype fp8"),
        (bare, ["buffers", 0, "scope"], "block", "scope block"),
        (bare, ["buffers", 0, "role"], "bias", "role bias"),
        (bare, ["buffers", 0, "condition"], "sunny", "condition sunny"),
        (bare, ["buffers", 0, "shape"], [{"dim": "batch"}], "batch"),
        (bare, ["buffers", 0, "shape"], [{"dim": "vocab"}] * 5, "1 to 4"),
        (bare, ["buffers", 0, "shape"], [axis] * 4, "too large"),
        (bare, ["buffers", 0, "alias_of"], "logits", "no earlier buffer"),
        (bare, ["buffers", 0, "alias_of"], "absent", "no earlier buffer"),
        (bare, ["buffers", 1, "name"], "token_emb", "has that name"),
        (bare, ["nodes"], [], "'nodes'"),
        (bare, ["nodes", 3, "layer"], 2, "'nodes.3.layer' is not a whole number from 0 to 1, but 2"),
        (bare, ["nodes", 3, "flags"], 256, "'nodes.3.flags'"),
        (bare, ["nodes", 3, "op"], "conv", "node 3: the op conv"),
        (bare, ["nodes", 3, "kernel"], "flash", "node 3: attention has no kernel flash"),
        (bare, ["nodes", 3, "kernel_dtype"], "fp8", "node 3: the kernel_dtype"),
        (bare, ["nodes", 3, "condition"], "mode==eval", "node 3: the condition"),
        (bare, ["nodes", 3, "bindings", 0, "arg"], "mask", "no argument mask"),
        (bare, ["nodes", 3, "bindings", 0, "buffer"], "absent", "node 3: there is no buffer absent"),
        (bare, ["nodes", 0, "bindings"], [binding] * 2, "twice"),
        (bare, ["nodes", 0, "bindings"], [binding] * 25, "0 to 24"),
        (whole, ["dimensions", 2, "value"], 40, "dimensions[2].value is 40"),
        (whole, ["buffers", 0, "resolved_shape", 1], 40, "token_emb.resolved_shape[1]"),
        (whole, ["memory_plan", "total_bytes", "grads"], 64, "total_bytes.grads"),
        (whole, ["lowering", "tokens"], 2, "lowering.tokens"),
        (whole, ["lowering", "training"], True, "lowering.training"),
        (whole, ["lowering", "mode"], "backward", "forward node"),
    ]:
        edited = copy.deepcopy(file)
        reduce(getitem, path[:-1], edited)[path[-1]] = value
        assert message in rlxc.fails(store(rlxc, edited), "--emit=ck-ir")
    (rlxc.folder / "ck.json").write_text(json.dumps(bare)[:-1])
    assert "not valid JSON" in rlxc.fails("ck.json", "--emit=ck-ir")


def test_what_a_config_may_say(rlxc):
    for setting, message in [
        ({"head_dim": 16}, "head_dim"),
        ({"rope_parameters": LLAMA3_ROPE}, "rope scaling"),
        ({"model_type": "mistral", "sliding_window": 5}, "sliding window"),
        ({"model_type": "qwen3"}, "q and k norms"),
        ({"num_local_experts": 8}, "num_local_experts"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"model_type": "gpt2"}, "layer norms"),
    ]:
        assert message in rlxc.fails(store(rlxc, CONFIG | setting), "--emit=ck-ir")

    sizes = {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    result = rlxc.call(store(rlxc, {"text_config": sizes, "tie_word_embeddings": False}), "--emit=ck-ir")
    file = json.loads(result.stdout)
    assert list(file["config"].values()) == [1, 8, 8, 2, 2, 0, 0, 9.99999975e-06, 0]
    assert "no rope_theta" in result.stderr
    assert buffer(file, "lm_head_weight")["alias_of"] is None
    assert "vocab_size" in rlxc.fails("run", store(rlxc, file))
    assert "part of the model" in rlxc.fails("ck.json", "--emit=ck-ir", "-o", "ck.json")
    assert "--emit=ck-ir" in rlxc.fails("ck.json", "--emit=plan", "--mode", "decode", status=2)


def test_each_kind_of_weights(rlxc):
    model = save(rlxc, attention_bias=True, mlp_bias=True, tie_word_embeddings=False)
    gguf_files.convert(rlxc.folder / "model", rlxc.folder / "model.gguf", gguf_files.encode_as("f32"))
    rlxc("model.gguf", "--emit=ck-ir", "--mode", "decode", "-o", "ck.json")
    assert emit(rlxc, "ck.json") == emit(rlxc, "model", "decode")
    for weights in "model", "model/model.safetensors", "model.gguf":
        check_generation(rlxc, "ck.json", model, PROMPT, "--weights", weights)
    assert "--weights" in rlxc.fails("generate", "ck.json", "--tokens", 1)
    tied = editable(rlxc, store(rlxc, CONFIG | {"rms_norm_eps": 1e-6}))
    assert "'lm_head.weight' differs" in rlxc.fails("run", store(rlxc, tied), *WEIGHTS)


def test_a_package_has_the_tokenizer_and_stop_tokens_of_the_weights(rlxc):
    model = save(rlxc)
    first = int(logits_of(model, [[1, 2]])[0, -1].argmax())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({chr(0x21 + i): i for i in range(94)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(rlxc.folder / "model/tokenizer.json"))
    store(rlxc, {"eos_token_id": first}, "model/generation_config.json")
    file = store(rlxc, emit(rlxc, "model", "prefill"))
    rlxc(file, "--weights", "model/model.safetensors", "--target=cpu", "--arch=native", "-o", "model.rlxp")
    assert rlxc.json("generate", "model.rlxp", "--prompt", '"#')["tokens"] == [first]
    ids = np.arange(36).reshape(3, 12)
    assert_close(rlxc.run("model.rlxp", {"input_ids": ids})[0], logits_of(model, ids))
    assert "holds 99 " in rlxc.fails("run", "model.rlxp", *rlxc.feed({"input_ids": [[1, 99]]}))


@pytest.mark.parametrize("options", [[], ["--quantize", "q8_0"], ["--quantize", "q4_0", "--precision", "f32"]], ids=str)
def test_a_file_compiles_to_the_kernels_of_its_model(rlxc, options):
    save(rlxc, hidden_size=64, intermediate_size=96)
    file = store(rlxc, emit(rlxc, "model", "decode"))

    def kernels(*model):
        """Without their numbers, since the cache's two writes may come in either order."""
        return sorted(re.split(r"(?m)^# \w+\n", rlxc(*model, "--emit=kernels", *options)))

    assert kernels(file, *WEIGHTS) == kernels("model")


def test_the_lowering_bounds_the_tokens(rlxc):
    save(rlxc)
    file = editable(rlxc, "model", "decode")
    file["lowering"]["base_context_window"] = 4
    assert "context holds 4" in rlxc.fails("generate", store(rlxc, file), *WEIGHTS, "--tokens", "1,2,3,4,5")
    file = editable(rlxc, "model", "prefill")
    file["lowering"]["tokens"] = 3
    symbols = rlxc.json("inspect", store(rlxc, file), *WEIGHTS)["symbols"]
    assert [each["max"] for each in symbols if each["name"] == "tokens"] == [3]


def rebind_a_gain(file, model):
    bind(file, MLP_NORM, gamma="final_ln_weight")
    model.model.layers[0].post_attention_layernorm.weight = model.model.norm.weight


def skip_an_mlp(file, model):
    bind(file, FIRST_ADD, out="output")
    del file["nodes"][MLP_NORM:PER_LAYER]
    model.model.layers[0].mlp.down_proj.weight.data.zero_()


def repeat_an_add(file, model):
    file["nodes"].insert(PER_LAYER, copy.deepcopy(file["nodes"][LAST_ADD]))
    bind(file, PER_LAYER, a="output")
    model.model.layers[0].mlp.down_proj.weight.data *= 2


def rope_after_attention(file, model):
    for first in 0, PER_LAYER:
        file["nodes"].insert(first + ATTENTION, file["nodes"].pop(first + ROPE))
    model.model.rotary_emb.inv_freq.zero_()


def swap_the_layers_of_two_nodes(file, model):
    for name in "swiglu_out", "mlp_out":
        declare(file, name, scope="global")
    file["nodes"][DOWN]["layer"], file["nodes"][PER_LAYER + DOWN]["layer"] = 1, 0
    first, second = (layer.mlp for layer in model.model.layers)
    first.down_proj, second.down_proj = second.down_proj, first.down_proj


def alias_a_weight_and_the_residuals(file, model):
    declare(file, "wv", alias_of="wk")
    for name in "residual1", "output":
        declare(file, name, alias_of="input")
    for layer in model.model.layers:
        layer.self_attn.v_proj = layer.self_attn.k_proj


def change_the_config(file, model):
    file["config"] |= {"rope_theta": 50, "rms_norm_eps": 0.25}
    return make_model("smollm2", rms_norm_eps=0.25, rope_parameters={"rope_type": "default", "rope_theta": 50.0})


def turn_rope_off(file, model):
    file["config"]["rope_theta"] = -1
    model.model.rotary_emb.inv_freq.zero_()


def narrow_a_weight_and_an_activation(file, model):
    declare(file, "w1", dtype="bf16")
    declare(file, "embedded_input", dtype="bf16")
    for layer in model.model.layers:
        for linear in layer.mlp.gate_proj, layer.mlp.up_proj:
            linear.weight.data = linear.weight.data.bfloat16().float()
    model.model.embed_tokens.register_forward_hook(lambda _, __, result: result.bfloat16().float())


def double_an_mlp_only_when_decoding(file, model):
    file["nodes"].insert(PER_LAYER, file["nodes"][LAST_ADD] | {"condition": "decode_only"})
    bind(file, PER_LAYER, a="output")
    model.model.layers[0].mlp.register_forward_hook(
        lambda _, __, result: result * (1 + (torch.arange(result.shape[1]) >= len(PROMPT)))[:, None]
    )


def give_each_mode_its_attention(file, model):
    pair = [file["nodes"][ATTENTION] | {"condition": condition} for condition in ("decode_only", "prefill_only")]
    file["nodes"][ATTENTION : ATTENTION + 1] = pair


@pytest.mark.parametrize(
    "edit",
    [
        rebind_a_gain,
        skip_an_mlp,
        repeat_an_add,
        rope_after_attention,
        swap_the_layers_of_two_nodes,
        alias_a_weight_and_the_residuals,
        change_the_config,
        turn_rope_off,
        narrow_a_weight_and_an_activation,
        double_an_mlp_only_when_decoding,
        give_each_mode_its_attention,
    ],
)
def test_an_edited_file_does_what_it_says(rlxc, edit):
    model, file = save(rlxc), editable(rlxc, "model")
    model = edit(file, model) or model
    (rlxc.folder / "model/config.json").unlink()  # The file could not differ from it.
    check_generation(rlxc, store(rlxc, file), model, PROMPT, *WEIGHTS, "--precision=f32")


def test_a_file_must_agree_with_the_settings_of_its_weights(rlxc):
    save(rlxc)
    gguf_files.convert(rlxc.folder / "model", rlxc.folder / "model.gguf", gguf_files.encode_as("f32"))
    whole = editable(rlxc, "model")
    for changes, weights, message in [
        ({"rope_theta": None}, "model", "rope_theta is 0, but the settings of the weights make it 10000"),
        ({"rope_theta": 50}, "model.gguf", "rope_theta is 50"),
        ({"rms_norm_eps": 0.25}, "model/model.safetensors", "rms_norm_eps is 0.25"),
        ({"num_attention_heads": 2, "num_kv_heads": 1}, "model", "num_attention_heads is 2"),
        ({"num_layers": 1}, "model", "num_layers is 1"),
        ({"context_window": 321}, "model", "context_window is 321"),
    ]:
        file = whole | {"config": whole["config"] | changes, "nodes": whole["nodes"][:PER_LAYER]}
        assert message in rlxc.fails(store(rlxc, file), "--weights", weights, "--emit=graph")
    (rlxc.folder / "model/config.json").unlink()
    store(rlxc, file | {"config": whole["config"] | {"num_layers": 1}})
    assert 'layers.1.input_layernorm.weight" has no place' in rlxc.fails("ck.json", *WEIGHTS, "--emit=graph")


def test_a_gpu_tells_decode_from_prefill(rlxc):
    model, file = save(rlxc, num_hidden_layers=1), editable(rlxc, "model")
    double_an_mlp_only_when_decoding(file, model)
    check_generation(rlxc, store(rlxc, file), model, PROMPT, *WEIGHTS, *rlxc.use("cuda"))


def test_positions_are_learned_without_rope(rlxc):
    model, file = save(rlxc), editable(rlxc, "model")
    turn_rope_off(file, model)
    file["meta"]["has_pos_emb"] = True
    (rlxc.folder / "model/config.json").unlink()
    assert "embed_positions" in rlxc.fails("run", store(rlxc, file), *WEIGHTS)
    path, table = rlxc.folder / "model/model.safetensors", torch.randn(320, 48)
    tensors = safetensors.torch.load(path.read_bytes()) | {"model.embed_positions.weight": table}
    safetensors.torch.save_file(tensors, rlxc.folder / "learned.safetensors")
    model.model.embed_tokens.register_forward_hook(lambda _, __, result: result + table[: result.shape[1]])
    check_generation(rlxc, "ck.json", model, PROMPT, "--weights", "learned.safetensors")


def test_a_block_dtype_is_made_from_floats_or_found_in_the_weights(rlxc):
    save(rlxc, hidden_size=64, intermediate_size=96)
    gguf_files.convert(rlxc.folder / "model", rlxc.folder / "model.gguf", gguf_files.encode_as("q4_0"))
    file, feeds = editable(rlxc, "model"), {"input_ids": [PROMPT]}
    for name in "token_emb", "wq", "wk", "wv", "wo", "w1", "w2":
        declare(file, name, dtype="q4_0")
    [want] = rlxc.run("model.gguf", feeds, "--precision", "f32")
    for weights in "model", "model.gguf":
        assert_close(rlxc.run(store(rlxc, file), feeds, "--weights", weights, "--precision", "f32")[0], want)
    declare(file, "wo", dtype="q8_0")
    assert "wo: it is declared q8_0" in rlxc.fails("run", store(rlxc, file), "--weights", "model.gguf")


def test_what_cannot_run_names_its_node(rlxc):
    save(rlxc, hidden_size=40, intermediate_size=44)
    whole = editable(rlxc, "model")
    (rlxc.folder / "model/config.json").unlink()
    for edit, node, message in [
        (lambda file: file["nodes"].pop(SWIGLU), 8, "swiglu_out of layer 0, which nothing has written"),
        (lambda file: file["nodes"][UP].update(layer=1), UP, "ln2_out of layer 1, which nothing"),
        (lambda file: file["nodes"][UP].update(condition="prefill_only"), SWIGLU, "nothing has written in decode"),
        (lambda file: bind(file, FIRST_ADD, b="proj_scratch"), FIRST_ADD, "nothing has written"),
        (lambda file: bind(file, ATTENTION, k="q"), ATTENTION, "q is [4, 320, 16], where [2, 320, 16]"),
        (lambda file: bind(file, LAST_ADD, b="swiglu_out"), LAST_ADD, "holds [tokens, 44], where [tokens, 40]"),
        (lambda file: bind(file, LAST_ADD, b=None), LAST_ADD, "does not bind 'b'"),
        (lambda file: bind(file, LAST_ADD, b="d_input"), LAST_ADD, "d_input is disabled"),
        (lambda file: bind(file, QKV, v="k"), QKV, "share storage"),
        (lambda file: declare(file, "ln1_out", role="weight"), NORM, "writes the weight"),
        (lambda file: declare(file, "wq", scope="global"), QKV, "the weight wq"),
        (lambda file: declare(file, "k", dtype="q8_0"), QKV, "k is declared q8_0"),
        (lambda file: declare(file, "w2", dtype="q4_k"), DOWN, "w2: it is declared q4_k"),
        (lambda file: file["config"].update(intermediate_size=48), UP, "is [44, 40]"),
    ]:
        file = copy.deepcopy(whole)
        edit(file)
        error = rlxc.fails("run", store(rlxc, file), *WEIGHTS)
        assert f"node {node} (" in error and message in error


def test_buffers_that_cannot_share_storage_are_named(rlxc):
    save(rlxc)
    whole = editable(rlxc, "model")
    for name, changes, message in [
        ("lm_head_weight", {"dtype": "fp16"}, "lm_head_weight is fp16[99, 48], but shares the storage of token_emb"),
        ("fc1_out", {"alias_of": "ln2_out"}, "fc1_out is fp32[320, 160], but shares"),
        ("ln1_out", {"alias_of": "pos_emb"}, "pos_emb, which is disabled"),
        ("ln2_out", {"alias_of": "ln1_out", "scope": "global"}, "ln2_out is global"),
        ("input", {"scope": "global"}, "'input' is global"),
    ]:
        file = copy.deepcopy(whole)
        declare(file, name, **changes)
        assert message in rlxc.fails("run", store(rlxc, file), *WEIGHTS)
