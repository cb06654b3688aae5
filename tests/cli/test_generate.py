import json
import subprocess
from pathlib import Path

import gguf_files
import pytest
import torch
import transformers
from decoders import listed, make_model
from harness import DIGITS, ROOT
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

STORY = "Über naïve cafés 🙂: the three most important rules of good writing are"


def download(repository):
    try:
        return Path(
            snapshot_download(
                repository,
                allow_patterns=["config.json", "*_config.json", "tokenizer.json", "model.safetensors"],
                ignore_patterns="onnx/*",
            )
        )
    except (HfHubHTTPError, LocalEntryNotFoundError):
        pytest.skip(f"{repository} does not download")


@pytest.fixture
def package(rlxc):
    make_model("smollm2", max_position_embeddings=24).save_pretrained(rlxc.folder / "model")
    rlxc("--target=cpu", "--arch=native", "model", "-o", "model.rlxp")
    return "model.rlxp"


@pytest.mark.parametrize("repository", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_pretrained_model_gives_the_greedy_tokens_of_transformers(rlxc, repository):
    folder = download(repository)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    report = rlxc.json("generate", folder, "--prompt", STORY, "-n", 64, "--ignore-eos", "--precision", "f32")
    prompt, tokens = tokenizer(STORY).input_ids, report["tokens"]
    # Greedy decoding gives these tokens exactly if each is the likeliest after those before it.
    with torch.no_grad():
        likeliest = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :].argmax(dim=1)
    assert (report["prompt_tokens"], len(tokens), tokens) == (prompt, 64, likeliest.tolist())
    assert report["text"] == tokenizer.decode(tokens, skip_special_tokens=True)


def test_a_package_carries_the_tokenizer_of_its_gguf_file(rlxc):
    source = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    make_model(
        "smollm2", vocab_size=49152, hidden_size=32, intermediate_size=32, bos_token_id=1, eos_token_id=2
    ).save_pretrained(rlxc.folder / "model")
    (rlxc.folder / "model/tokenizer.json").symlink_to(source / "tokenizer.json")
    gguf_files.convert(rlxc.folder / "model", rlxc.folder / "model.gguf", gguf_files.encode_as("q8_0"))
    rlxc("--target=cpu", "--arch=native", "model.gguf", "-o", "model.rlxp")

    arguments = ["generate", "model.rlxp", "--prompt", STORY, "-n", "40", "--temperature", "5", "--seed", "0"]
    report, tokenizer = rlxc.json(*arguments), transformers.AutoTokenizer.from_pretrained(source)
    assert report["prompt_tokens"] == tokenizer(STORY).input_ids
    assert report["text"] == tokenizer.decode(report["tokens"], skip_special_tokens=True)
    streamed = subprocess.run([ROOT / "build/bin/rlxc-run", *arguments], cwd=rlxc.folder, capture_output=True).stdout
    assert streamed.decode() == report["text"] + "\n"

    command = [ROOT / "build/bin/rlxc-generate", "model.rlxp", STORY]
    greedy = rlxc("generate", "model.rlxp", "--prompt", STORY, "-n", 32)
    assert subprocess.run(command, cwd=rlxc.folder, capture_output=True, text=True).stdout == greedy


def test_sampling_follows_its_seed_and_its_limits(rlxc, package):
    def sample(*options):
        return rlxc.json("generate", package, "--tokens", "1,2,3", "-n", 12, *options)["tokens"]

    hot = "--temperature", 3
    assert sample(*hot, "--seed", 7) == sample(*hot, "--seed", 7) != sample(*hot, "--seed", 8)
    assert sample(*hot) != sample(*hot)
    assert sample(*hot, "--top-k", 1) == sample(*hot, "--top-p", 1e-6) == sample() != sample(*hot)
    assert rlxc("generate", package, "--tokens", "1,2,3", "-n", 12) == listed(sample()) + "\n"


@pytest.mark.parametrize("target", ["cuda", "vulkan"])
def test_a_gpu_package_samples_on_the_device_as_the_cpu_does(rlxc, package, target):
    rlxc("model", "-o", "gpu.rlxp", *rlxc.use(target))
    options = "--tokens", "1,2,3", "-n", 8, "--temperature", 3, "--top-k", 20, "--top-p", 0.8, "--seed", 5
    got = rlxc.json("generate", "gpu.rlxp", *options, *rlxc.use(target))["tokens"]
    assert got == rlxc.json("generate", package, *options, "--target=cpu")["tokens"]
    if target == "vulkan":
        turns = [call for call in rlxc.vulkan_calls() if call in ("vkQueueSubmit", "vkWaitForFences")]
        steps = "".join("S" if call == "vkQueueSubmit" else "W" for call in turns).rstrip("W")
        assert steps.endswith("WS" + "SW" * 5 + "S")  # Each of 7 steps is submitted before the last is waited for.


def test_what_ends_a_generation(rlxc, package):
    def ending(path, *options):
        report = rlxc.json("generate", path, "--tokens", "1,2,3", "--temperature", 3, "--seed", 0, *options)
        return report["finish_reason"], report["tokens"]

    reason, tokens = ending(package)
    assert (reason, len(tokens)) == ("context", 22)
    assert ending(package, "-n", 0) == ("length", [])
    until_stop = tokens[: tokens.index(tokens[5]) + 1]
    assert ending(package, "--stop-token", tokens[5]) == ("stop", until_stop)
    (rlxc.folder / "model/generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[5]]}))
    assert ending("model") == ("stop", until_stop)
    assert ending("model", "--ignore-eos", "-n", 9) == ("length", tokens[:9])


def test_inspect_counts_the_cache(rlxc, package):
    (executable,) = rlxc.json("inspect", package, "--dim", "capacity=20")["executables"]
    layers, heads, features = 2, 2, 12
    assert executable["state_bytes"] == 2 * layers * heads * 64 * features * 4  # A whole page.


def test_bad_prompts(rlxc, package):
    for token in -1, 99:
        assert f"token {token} in the prompt is outside" in rlxc.fails("generate", package, f"--tokens=1,{token}")
    assert "has 25 tokens, and the model's context holds 24" in rlxc.fails(
        "generate", package, "--tokens", listed([1] * 25)
    )
    assert "no tokenizer" in rlxc.fails("generate", package, "--prompt", "Hello")
    assert "not a decoder" in rlxc.fails("generate", DIGITS / "digits.onnx", "--tokens", 1)
    assert "is the model" in rlxc.fails("generate", package, "--tokens", 1, "--logits", package)
    rlxc.fails("generate", package, status=2)
    rlxc.fails("generate", package, "--tokens", 1, "--prompt", "Hello", status=2)


def test_a_decode_step_only_submits_what_is_recorded(rlxc):
    make_model("smollm2").save_pretrained(rlxc.folder / "model")
    rlxc("generate", "model", "--tokens", "1,2,3", "-n", 150, "--no-cache", *rlxc.use("vulkan"))
    calls = rlxc.vulkan_calls()
    last_setup = max(i for i, call in enumerate(calls) if any(word in call for word in ("Create", "Allocate", "Begin")))
    assert calls[last_setup:].count("vkQueueSubmit") == 1 + 150  # One uploads the sampler's settings.
